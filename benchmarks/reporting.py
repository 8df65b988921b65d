"""What the benchmarks share: flags, timing a command, and putting a table into docs/benchmarks.md."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

from ipmf.evaluation.figures import text_table

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"


def add_arguments(parser, seeds=(0, 1, 2)):
    parser.add_argument("--write", action="store_true", help="replace the table in docs/benchmarks.md")
    if seeds:
        parser.add_argument("--seeds", nargs="+", type=int, default=seeds)
    return parser


def listed(values, form):
    """One figure for each seed."""
    return ", ".join(format(value, form) for value in values)


def cost(*arguments):
    """The seconds and the peak megabytes of Python with those arguments. Needs Linux or macOS."""
    began = time.monotonic()
    _, status, usage = os.wait4(subprocess.Popen([sys.executable, *arguments]).pid, 0)
    if status:
        raise SystemExit(f"python {' '.join(map(str, arguments))} failed.")
    return time.monotonic() - began, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def publish(args, name, columns, rows):
    """The page marks a table's place with the comment `<!-- NAME -->`."""
    table = text_table(columns, rows)
    print(table, flush=True)
    if args.write:
        mark = f"<!-- {name} -->\n"
        text, found = re.subn(rf"{mark}(\|.*\n)*", lambda _: f"{mark}{table}\n", PAGE.read_text("utf-8"))
        if found != 1:
            raise SystemExit(f"{PAGE} has no single place marked {mark}")
        PAGE.write_text(text, "utf-8")
