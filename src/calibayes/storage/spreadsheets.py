"""Keeping text in a CSV file from running as a formula when a spreadsheet opens the file.

Such a cell gets a leading apostrophe, which the reader of score files removes again. Text that
already has apostrophes before a formula gets one more, so that the round trip is exact.
"""

import re
from typing import Any

#: These regular expressions must be valid in both Python's `re` and Arrow's RE2.
FORMULA = r"^'*\s*[=+\-@]"
SIGNED_NUMBER = r"^\s*[-+](([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?|inf)\s*%?\s*$"
ESCAPED = r"^'('*\s*[=+\-@])"


def escape_formula(cell: Any) -> Any:
    """Return the cell, with a leading apostrophe if a spreadsheet would run it as a formula."""
    is_formula = isinstance(cell, str) and re.match(FORMULA, cell)
    return f"'{cell}" if is_formula and not re.match(SIGNED_NUMBER, cell) else cell


def unescape_formula(cell: str) -> str:
    """Return a cell without the apostrophe that `escape_formula` may have added."""
    return re.sub(ESCAPED, r"\1", cell)


def frame_as_csv(frame: Any) -> str:
    """Return a pandas data frame as CSV text, without its index and with formulas escaped."""
    escaped = frame.astype(object).replace(f"(?={FORMULA})(?!{SIGNED_NUMBER})", "'", regex=True)
    return str(escaped.rename(columns=escape_formula).to_csv(index=False))
