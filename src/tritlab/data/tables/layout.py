"""Where the table lies in a file: its separator, its header, and the rows that are not data."""

import csv
from collections import Counter
from collections.abc import Sequence
from statistics import median, median_high

from tritlab.data.names import fold
from tritlab.data.tables.cells import is_empty, is_number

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

    `csv.Sniffer` is misled by a title and by decimal commas. Because of those, the comma loses a tie.
    """

    def merit(separator: str) -> tuple[int, int]:
        rows = [next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in lines]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if separator != " ":
            return names_found(rows, expect), max(widths.values(), default=0 if separator == "," else -1)
        # Any text has spaces, so they count only if they show the expected names, in a row as wide as the data's.
        usual = median_high([sum(map(bool, row)) for row in rows if any(row)] or [0])
        return names_found([row for row in rows if usual > 1 and abs(sum(map(bool, row)) - usual) <= 1], expect), -1

    return max("\t;|, ", key=merit)


def find_header(rows: Rows, expect: Sequence[str]) -> int:
    """Return the index of the header: the fullest row with the expected names, or else of words above the data."""
    filled = {index: sum(map(bool, row)) for index, row in enumerate(rows) if any(row)}
    if found := names_found(rows, expect):
        return max((index for index in filled if names_found([rows[index]], expect) == found), key=filled.__getitem__)

    # Titles and settings are much narrower than the table, or wider.
    lower = list(filled)[len(filled) // 2 :]
    usual, widest = median(filled[index] for index in lower), max(len(rows[index]) for index in lower)
    fitting = [index for index in filled if usual / 2 < filled[index] <= widest]
    numeric = [any(map(is_number, rows[index])) for index in fitting]
    data = next((at for at in range(len(fitting)) if all(numeric[at : at + 3])), len(fitting))
    worded = [index for index, has_number in zip(fitting[:data], numeric, strict=False) if not has_number]
    return max(worded, key=filled.__getitem__, default=fitting[0])


def is_like_data(row: Sequence[str], header: Sequence[str]) -> bool:
    """Say whether a row above the header is too much like the table's to pass for a title."""
    return len(row) == len(header) and 2 * sum(map(bool, row)) > sum(map(bool, header)) and sum(map(bool, row)) > 2


def count_unit_rows(rows: Rows, are_expected: bool) -> int:
    """Return how many of the rows under a header are units: words above the numbers, and nothing above the text.

    Where units `are_expected`, it is enough that most of a row's words stand above numbers.
    """
    first = next((index for index, row in enumerate(rows[:4]) if any(is_number(cell) for cell in row)), 0)
    if not first:
        return 0
    worded = [
        any(not is_empty(cell) and not is_number(cell) for cell in column) for column in zip(*rows[first:], strict=True)
    ]
    for index, row in enumerate(rows[:first]):
        above_text = [worded[at] for at, cell in enumerate(row) if cell.strip("-–")]
        if any(above_text) and not (are_expected and 2 * sum(above_text) < len(above_text)):
            return index
    return first


def is_totals_label(cell: str) -> bool:
    """Say whether `cell` is what people write before a row of totals."""
    return fold(cell).rstrip(":") in _TOTALS
