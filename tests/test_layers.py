"""Imports run one way: a part may use only those listed before it."""

import re
from pathlib import Path

import ipmf

ORDER = """version errors extras hardware noise brownian colours structure batch procedure exact networks
samplers lightsb solvers data spaces critic couplings settings dial model storage translation bridge
evaluation training tradeoff demos cli""".split()  # noqa: SIM905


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
