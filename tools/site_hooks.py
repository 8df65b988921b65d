"""MkDocs hooks. The site is rooted at the repository, so that one link works there and on the site."""

import html
import re
from pathlib import Path

from latex2mathml.converter import convert
from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
PATTERNS = (
    "*.md",
    "*.cff",
    "docs/**/*.*",
    "examples/**/*.*",
    "checkpoints/*.md",
    "ipmf/core/loop.py",
    "ipmf/**/LICENSE",
)
FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


def on_files(files, config):
    for file in [each for each in files if each.src_dir == config.docs_dir]:
        files.remove(file)
    for path in (path for pattern in PATTERNS for path in ROOT.glob(pattern) if path.suffix != ".pyc"):
        files.append(
            File(path.relative_to(ROOT).as_posix(), ROOT, config.site_dir, config.use_directory_urls)
        )


def on_page_content(content, **_):
    """Typeset the formulas as MathML, which a browser draws with no script and no network."""
    return FORMULA.sub(
        lambda found: convert(html.unescape(found[2]), display="block" if found[1] == "div" else "inline"),
        content,
    )
