"""Where the table lies in a file: its separator, its header, and the rows that are not data."""

import csv
from collections import Counter
from collections.abc import Sequence

from tritlab.data.tables.cells import fold, is_empty, is_number

Rows = Sequence[Sequence[str]]

HEAD = 300
"""The layout is found from this many rows at the top of a file."""

_TOTALS = {"total", "totals", "grand total", "sum", "summe", "gesamt", "totale", "somme", "totaal"}


def names_found(rows: Rows, expect: Sequence[str]) -> int:
    """Return the largest number of the expected names that one row holds."""
    wanted = {fold(name) for name in expect}
    return max((len(wanted & {fold(cell) for cell in row}) for row in rows), default=0) if wanted else 0


def find_separator(lines: Sequence[str], expect: Sequence[str]) -> str:
    """Return the separator that shows the expected names, and cuts most lines into equally many cells.

    `csv.Sniffer` is misled by a title and by decimal commas. A tie goes against the comma for the latter's sake.
    """

    def merit(separator: str) -> tuple[int, int]:
        rows = [next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in lines]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        # Spaces part the words of any text, so only the expected names can speak for them.
        return names_found(rows, expect), -1 if separator == " " else max(widths.values(), default=-(separator != ","))

    return max("\t;|, ", key=merit)


def find_header(rows: Rows, expect: Sequence[str]) -> int:
    """Return the index of the header: the fullest row with the expected names, or the first that spans the data."""
    filled = {index: {at for at, cell in enumerate(row) if cell} for index, row in enumerate(rows) if any(row)}
    if found := names_found(rows, expect):
        named = [index for index in filled if names_found([rows[index]], expect) == found]
        return max(named, key=lambda index: len(filled[index]))

    lower = list(filled)[len(filled) // 2 :]
    width = Counter(len(rows[index]) for index in reversed(lower)).most_common(1)[0][0]
    used = set().union(*(filled[index] for index in lower if len(rows[index]) == width))
    fitting = [index for index in filled if max(filled[index]) < width <= len(rows[index])]
    spanning = max(fitting, key=lambda index: len(filled[index] & used))
    if any(is_number(cell) for cell in rows[spanning]):
        # This may be the first row of data, under a header that leaves a column unnamed.
        for index in fitting[: fitting.index(spanning)]:
            if 2 * len(filled[index]) > len(used) and not any(is_number(cell) for cell in rows[index]):
                return index
    return spanning


def count_unit_rows(rows: Rows) -> int:
    """Return how many of the rows under a header are units: words above the numbers, and nothing above the text."""
    first = next((index for index, row in enumerate(rows[:4]) if any(is_number(cell) for cell in row)), 0)
    if not first:
        return 0
    worded = [
        any(not is_empty(cell) and not is_number(cell) for cell in column) for column in zip(*rows[first:], strict=True)
    ]
    for index, row in enumerate(rows[:first]):
        above = {worded[at] for at, cell in enumerate(row) if not is_empty(cell)}
        if above != {False}:
            return index
    return first


def is_totals_label(cell: str) -> bool:
    """Say whether `cell` is what people write before a row of totals."""
    return fold(cell).rstrip(":") in _TOTALS
