"""Imports run one way: a part may use only those listed before it."""

import re
from pathlib import Path

import ipmf

ORDER = """version errors extras hardware background noise gaussians colours structure exact core nn data
spaces correction solvers encoders refiner codec starts settings dial model bare storage translation
evaluation bridge training cells api study demos cli""".split()  # noqa: SIM905


def imports(path):
    for dotted, names in re.findall(
        r"^\s*from ipmf(?:\.(\w+)\S*)? import (.*)", path.read_text("utf-8"), re.MULTILINE
    ):
        yield from [dotted] if dotted else names.split(", ")


def test_imports_run_one_way():
    root = Path(ipmf.__file__).parent
    for path in root.rglob("*.py"):
        part = path.relative_to(root).parts[0].removesuffix(".py")
        if not part.startswith("__"):
            allowed = {part} | ({"errors"} if part == "exact" else set(ORDER[: ORDER.index(part)]))
            assert set(imports(path)) <= allowed, path


def test_few_files_ask_whether_the_data_are_images():
    root = Path(ipmf.__file__).parent
    asks = re.compile(
        r"space\.pixels|\bif images\b|isinstance\([^)]*(Space|ImageDataset|Table|ImageCritic)\b"
    )
    asking = {path.relative_to(root) for path in root.rglob("*.py") if asks.search(path.read_text("utf-8"))}
    outside = {path.as_posix() for path in asking if path.parts[0] not in ("spaces", "data", "evaluation")}
    of_tables_only = {"cells/sampling.py", "cells/training.py", "cells/fates.py"}  # A series refuses images.
    of_tables_only |= {"correction.py", "training/corrections.py"}
    of_defaults = {
        f"training/{name}.py" for name in ("recipes", "scales", "defaults", "critics", "announcements")
    }
    of_outputs = {"cli/generate.py", "cli/translate.py", "translation/options.py"}  # A folder, or a table.
    others = {
        "codec.py",
        "encoders/external.py",
        "translation/densities.py",
        "model.py",
        "solvers/adversarial.py",
        "storage/hub.py",
        "storage/summary.py",
        "study/scoring.py",
    }
    assert outside - of_tables_only - of_defaults - of_outputs == others


def test_the_reference_has_every_public_name():
    page = (Path(__file__).parents[1] / "docs" / "reference.md").read_text("utf-8")
    assert set(re.findall(r"::: ipmf\.(\w+)", page)) == set(ipmf.__all__) - {"__version__"}
