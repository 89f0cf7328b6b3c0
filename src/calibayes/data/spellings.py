"""The ways in which people spell class names, shared by the Python API and the file reader."""

import re
from collections.abc import Sequence
from os.path import commonprefix
from unicodedata import normalize

#: Pairs of lower-case labels in which the second label is clearly the positive class.
NO_AND_YES = {("-1", "1"), ("-1.0", "1.0"), ("0", "1"), ("false", "true"), ("f", "t")}
NO_AND_YES |= {("no", "yes"), ("n", "y"), ("neg", "pos"), ("negative", "positive")}
#: Maps a lower-case label to 0 if it means "no", and to 1 if it means "yes". Files may also use
#: the words that spreadsheets in other languages write.
SIDES = {word: side for pair in NO_AND_YES for side, word in enumerate(pair)}
SIDES |= dict.fromkeys(("absent", "non", "nein", "falsch", "faux"), 0)
SIDES |= dict.fromkeys(("present", "oui", "ja", "si", "wahr", "vrai"), 1)
NEGATIONS = ("no", "not", "non")  # These words distinguish not_fraud from fraud.


def yes_position(pair: Sequence[object]) -> int | None:
    """Return the position of "yes" in a pair such as ("no", "yes"), or None for any other names."""
    names = tuple(str(each).lower() for each in pair)
    return int(names in NO_AND_YES) if NO_AND_YES & {names, names[::-1]} else None


def folded(name: str) -> str:
    """Return a name in lower case and Unicode NFC, with a space between words in camelCase."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", normalize("NFC", name)).casefold()


def without_affixes(names: Sequence[str]) -> list[str]:
    """Return the names without the whole words that all of them start or end with."""
    start = commonprefix(names)  # noqa: RUF071  (these are not paths)
    end = commonprefix([name[::-1] for name in names])[::-1]  # noqa: RUF071
    prefix = re.findall(r"^(?:.*[\s_:=(\[]|.*[^\d\W][.-](?!$)|.*[^\d\W][.-]|)", start)[0]
    suffix = re.findall(r"[\s_)\]].*$|$", end)[0]
    rest = [name.removeprefix(prefix).removesuffix(suffix) for name in names]
    return rest if all(rest) else list(names)
