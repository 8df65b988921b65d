"""Numbers as people type them: either decimal mark, with or without thousands separators."""

import re
from contextlib import suppress

MARKS = (".", ",")
_OTHER = {".": ",", ",": "."}
_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{other} ']\d{{3}})+)([{mark}]\d*)?([eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, other in _OTHER.items()
}
_TYPOGRAPHY = str.maketrans({"\u2212": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "\u2019": "'"})


def parse(text: str, mark: str) -> float | None:
    """The number that `text` spells with `mark` as its decimal mark, if it spells one."""
    text = text.translate(_TYPOGRAPHY)
    if not _PATTERNS[mark].fullmatch(text):
        return None
    with suppress(ValueError):
        if _OTHER[mark] not in text:
            return float(text.replace(mark, "."))
    return float(re.sub(f"[{_OTHER[mark]} ']", "", text).replace(mark, "."))


def is_number(text: str) -> bool:
    return any(parse(text, mark) is not None for mark in MARKS)
