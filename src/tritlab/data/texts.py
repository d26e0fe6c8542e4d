"""Texts from a file, and their tokens."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from tritlab.data import features
from tritlab.data.folders import tab_cells
from tritlab.errors import InputError
from tritlab.tokenizing import parsed_tokenizer

_USUAL_COLUMNS = ("text", "sentence")
_NAME_WORDS = 2


def read_texts(path: Path, column: str | None, options: Mapping[str, Any]) -> list[str]:
    """Return the lines of a text file, or one column of a table: by default that with the most words."""
    from tritlab.data.tables.formats import text_lines

    if ".tsv" in path.name.lower() and not (column or options.get("separator") or options.get("header_row")):
        # Sets of sentences often come so, with no header and with quotation marks that are part of the text.
        rows = [tab_cells(line.strip("\r\n")) for line in text_lines(path, options.get("encoding"))()]
        texts = _wordiest(list(zip_longest(*filter(None, rows), fillvalue="")))
    elif column:
        texts = list(features.read(path, [column], options).text(column))
    elif features.is_table(path) and ".txt" not in path.name.lower():
        table = features.read(path, _USUAL_COLUMNS, options)
        texts = _wordiest([["" if name in table.unnamed else name, *table.text(name)] for name in table.columns])
    else:
        texts = list(text_lines(path, options.get("encoding"))())
    texts = [text.strip() for text in texts if text.strip()]
    if not any(character.isalpha() for text in texts for character in text):
        raise InputError(f"{path} holds no text.")
    return texts


def _wordiest(columns: Sequence[Sequence[str]]) -> list[str]:
    """Return the texts of the column with the most words. Its first cell is its name, unless that reads like a text."""
    cells = max(columns, key=lambda column: sum(len(cell.split()) for cell in column), default=[""])
    has_name = len(cells[0].split()) <= _NAME_WORDS
    return list(cells[1:] if has_name else cells)


class Tokenizer:
    """A tokenizer from its `tokenizer.json`. It cuts a text to `max_length` tokens, and never pads."""

    def __init__(self, definition: str, max_length: int) -> None:
        self._inner = parsed_tokenizer(definition)
        self._inner.enable_truncation(max_length)

    def __call__(self, texts: Sequence[str]) -> list[tuple[np.ndarray, bool]]:
        """Return each text's ids, and whether it was cut. Bytes that are no UTF-8 become question marks."""
        found = self._inner.encode_batch([text.encode(errors="replace").decode() for text in texts])
        return [(np.array(each.ids, np.int64), bool(each.overflowing)) for each in found]


def as_inputs(ids: Sequence[np.ndarray], names: Sequence[str]) -> dict[str, np.ndarray]:
    """Return texts' ids as one padded batch, under the first name, and its mask under the second if there is one."""
    mask = np.arange(max(map(len, ids))) < np.array([len(each) for each in ids])[:, None]
    padded = np.zeros(mask.shape, np.int64)
    padded[mask] = np.concatenate(ids)
    return dict(zip(names, (padded, mask.astype(np.int64)), strict=False))
