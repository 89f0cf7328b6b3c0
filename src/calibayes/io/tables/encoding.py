"""The encoding of a text file whose user names none."""

import math
from pathlib import Path

from charset_normalizer import from_bytes

from calibayes.io.faults import ENCODING, ReadFault
from calibayes.io.tables.packed import open_bytes

_NARROW = ["utf_8", "cp1252"]
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
_BLOCK = 2**16  # bytes


def encoding_of(path: Path) -> str:
    matches = from_bytes(_sample(path), cp_isolation=_NARROW + _WIDE, threshold=math.inf)
    texts = {name: str(match) for match in matches for name in match.could_be_from_charset}
    texts = {name: text for name, text in texts.items() if 100 * text.count("\0") <= len(text)}
    if not texts:
        raise ReadFault("This is not text in a usual encoding. Name its own with ", ENCODING, ".")
    # The library ranks by how much a text is like prose, and so misreads labels such as "µm".
    most_ascii = max(texts, key=lambda name: len(texts[name].encode("ascii", "ignore")))
    return next((name for name in _NARROW if name in texts), most_ascii)


def _sample(path: Path) -> bytes:
    """The first block that is more than plain ASCII. The file may be too large to hold."""
    with open_bytes(path) as file:
        while (sample := file.read(_BLOCK)) and sample.isascii() and b"\0" not in sample:
            pass
        while not sample[-2:].isascii() and len(sample) < 2 * _BLOCK and (more := file.read(4)):
            sample += more  # so that no character is cut in two
        return sample
