"""Numbers as people type them: either decimal mark, with or without thousands separators."""

import re

import numpy as np

MOST_NUMBERS_AMONG_WORDS = 0.1
"""The largest share of numbers in a column of words, since a firm or a book may be named by a number."""
_SPACERS = " '\u00a0\u202f\u2009\u2019"
_SIGN = "[-+\u2212]?"
_OTHER = {".": ",", ",": "."}
# Groups must be of three digits: pandas' own `thousands` would read "1,2" as 12.
_PATTERNS = {
    mark: re.compile(
        rf"{_SIGN}(?=[{mark}]?\d)(\d*|[1-9]\d?\d?([{other}{_SPACERS}]\d{{3}})+)([{mark}]\d*)?([eE]{_SIGN}\d+)?",
        re.ASCII,
    )
    for mark, other in _OTHER.items()
}
_QUANTITY = re.compile(
    rf"[^\w=@]*\d[\d.,{_SPACERS}]*([eE]{_SIGN}\d+)?\D*|[A-Z]{{1,3}}\W{{1,2}}\d+[.,][\d.,]+"
)
_MONTH = "(Jan|Feb|Mar|Apr|May|Ju[nl]|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_DATE = re.compile(rf"\d\d?[ -]{_MONTH}|\d\d?\.\d\d?\.(\d\d|\d{{4}})|\d{{4}}\.\d\d?\.\d\d?")
_MOMENT = re.compile(rf"\d[-/]\d\d?[-/]\d|^(19|20)\d\d-?([01]\d|Q\d|W\d\d)$|\d:\d\d\b|{_MONTH}\W+\d")
_MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?"}
_CODE = re.compile(r"0\d+")


def is_missing(text: str) -> bool:
    return text.lower() in _MISSING


def is_code(text: str) -> bool:
    """Whether `text` is digits with a leading zero, as a postcode may be and a quantity is not."""
    return _CODE.fullmatch(text) is not None


def is_date(text: str) -> bool:
    """Whether `text` holds a date or a time of day."""
    return bool(_DATE.fullmatch(text) or _MOMENT.search(text))


def is_number(text: str, marks: str = ".,") -> bool:
    return any(_PATTERNS[mark].fullmatch(text) for mark in marks)


def parse(cells: np.ndarray, mark: str) -> np.ndarray:
    """Parse `cells` with `mark` as the decimal mark. A cell that is not a number becomes NaN."""
    spelt = "\n".join(cell if _PATTERNS[mark].fullmatch(cell) else "nan" for cell in cells.flat)
    plain = spelt.translate(str.maketrans(f"{mark}\u2212", ".-", _OTHER[mark] + _SPACERS))
    return np.array(plain.split(), float).reshape(cells.shape)  # pandas' `to_numeric` loses the last digit.


def is_quantity(text: str) -> bool:
    """Whether `text` is a number, even a faulty one like "5 kg", "USD 5.50" or "1,23,456", and not a date."""
    return _QUANTITY.fullmatch(text) is not None and not _DATE.fullmatch(text)
