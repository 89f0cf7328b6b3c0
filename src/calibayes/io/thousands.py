"""Finding numbers such as 1.500 and 1,500, whose mark may group thousands or start decimals."""

import pyarrow as pa
import pyarrow.compute as pc

from calibayes.errors import BadRow


def refuse_thousands(cells: pa.Array, *, trusts_points: bool, min_whole_digits: int) -> None:
    """Raise BadRow for such a number, unless the other cells show what its mark means.

    A cell such as 0.125 or 2.5 shows that the point starts decimals. Without one, 1.500 is doubtful
    beside a decimal comma, or beside a whole number of at least `min_whole_digits` digits. With 0,
    it is doubtful even alone. If the format `trusts_points`, as a comma-separated file does, only a
    number that ends in 0 is doubtful, because a program would have written 1.500 as 1.5.
    """

    def matching(pattern: str) -> pa.Array:
        return pc.match_substring_regex(cells, pattern).fill_null(False)

    for name, mark, other in (("point", ".", ","), ("comma", ",", ".")):
        grouped = matching(rf"^[-+−]?[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}$")  # noqa: RUF001
        if not pc.any(grouped).as_py():
            continue
        has_decimals = pc.any(pc.and_not(matching(rf"^[^.,]*[{mark}][^.,]*$"), grouped)).as_py()
        is_contrasted = pc.any(matching(rf"[{other}]|^-?[0-9]{{{min_whole_digits},}}$")).as_py()
        if mark == "." and trusts_points:
            grouped = pc.and_(grouped, matching("0$"))
        row = pc.index(grouped, True).as_py()
        if row >= 0 and not has_decimals and (is_contrasted or not min_whole_digits):
            cell = cells[row].as_py()
            decimal = cell.rstrip("0").rstrip(mark) if cell.endswith("0") else f"{cell}0"
            rule = f"A {name} before three digits could mean thousands or decimals"
            advice = f" Write {cell.replace(mark, '')} for thousands, or {decimal} for decimals."
            raise BadRow(rule, row, cell, None, advice)
