"""An MkDocs hook that roots the site at the repository, so that one link works there and on the site."""

from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
PATTERNS = (
    "*.md",
    "*.cff",
    "docs/*",
    "examples/**/*.*",
    "checkpoints/*.md",
    "ipmf/core/loop.py",
    "ipmf/**/LICENSE",
)


def on_files(files, config):
    for file in [each for each in files if each.src_dir == config.docs_dir]:
        files.remove(file)
    for path in (path for pattern in PATTERNS for path in ROOT.glob(pattern) if path.suffix != ".pyc"):
        files.append(
            File(path.relative_to(ROOT).as_posix(), ROOT, config.site_dir, config.use_directory_urls)
        )
