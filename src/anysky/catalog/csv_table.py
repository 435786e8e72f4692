"""Opens a CSV file however it was saved: any common encoding or separator, and a title above the header."""

import codecs
import contextlib
import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

from anysky.spec.text import encoding_of

MAX_FILE_BYTES = 64 * 2**20
_HEADER_WITHIN_LINES = 20
_SEPARATORS = ",;\t|"
_ROWS_SAMPLED = 200
# Numbers whose mark cannot be one between thousands.
_DECIMAL_COMMA = re.compile(r"0,\d+|\d+,(\d{1,2}|\d{4,})")
_DECIMAL_POINT = re.compile(r"0\.\d+|\d+\.(\d{1,2}|\d{4,})")


class UnreadablePrices(Exception):
    """A price list that cannot be used at all. The message is the cause and the fix, without the file."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(f"line {line}: {message}" if line else message)


class Table(NamedTuple):
    columns: dict[str, int]  # by `column_key`
    width: int
    decimal_mark: str
    rows: Iterator[tuple[int, list[str]]]  # with the line on which each starts


def column_key(title: str) -> str:
    return re.sub(r"[^a-z0-9]", "", title.lower())


@contextlib.contextmanager
def open_table(path: Path, required: Sequence[str]) -> Iterator[Table]:
    if not path.is_file():
        raise UnreadablePrices("it is not a regular file. Put a CSV file in its place")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UnreadablePrices(
            f"it is over the limit of {MAX_FILE_BYTES >> 20} MB. Remove rows you do not need"
        )
    with open(path, encoding=_encoding(path), errors="anysky_windows_1252", newline="") as text:
        line, separator, header = _find_header(text, required)
        keys = [column_key(title) for title in header]
        for title in required:
            if keys.count(column_key(title)) > 1:
                raise UnreadablePrices(f"the header has the column {title} twice. Remove one", line)
        while not keys[-1]:
            keys.pop()
        columns = {key: index for index, key in enumerate(keys)}
        rows = _rows(text, separator, line)
        first = list(itertools.islice(rows, _ROWS_SAMPLED))
        decimal_mark = _decimal_mark([cell for _, cells in first for cell in cells], separator)
        yield Table(columns, len(keys), decimal_mark, itertools.chain(first, rows))


def _decimal_mark(cells: Sequence[str], separator: str) -> str:
    """Whether 1,250 is more or less than 2 depends on how the file writes its other numbers."""
    commas = sum(bool(_DECIMAL_COMMA.fullmatch(cell.strip())) for cell in cells)
    points = sum(bool(_DECIMAL_POINT.fullmatch(cell.strip())) for cell in cells)
    # Spreadsheets separate with semicolons where the comma is the decimal mark.
    return "," if (commas, separator == ";") > (points, False) else "."


def _encoding(path: Path) -> str:
    with open(path, "rb") as file:
        return encoding_of(file.read(4)).replace("utf-8", "utf-8-sig")


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    """Bytes that are not UTF-8 were most likely saved by a spreadsheet on Windows."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("anysky_windows_1252", _as_windows_1252)


def _find_header(text: TextIO, required: Sequence[str]) -> tuple[int, str, list[str]]:
    best_line, least_missing = 1, list(required)
    for number in range(1, _HEADER_WITHIN_LINES + 1):
        line = text.readline(csv.field_size_limit())
        for separator in _SEPARATORS:
            header = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            keys = {column_key(title) for title in header}
            missing = [title for title in required if column_key(title) not in keys]
            if not missing:
                return number, separator, header
            if len(missing) < len(least_missing):
                best_line, least_missing = number, missing
    raise UnreadablePrices(
        f"the header lacks {', '.join(least_missing)}. Start the file with a line that names its columns",
        best_line,
    )


def _rows(text: TextIO, separator: str, header_line: int) -> Iterator[tuple[int, list[str]]]:
    # The added blank line shows whether the file ends inside quotes, which the reader would let pass.
    reader = csv.reader(itertools.chain(text, ["\n"]), delimiter=separator, skipinitialspace=True)
    line, last_line, cells = header_line + 1, 0, [""]
    try:
        for cells in reader:
            if cells:
                yield line, cells
            last_line, line = line, header_line + reader.line_num + 1
    except csv.Error as error:
        raise UnreadablePrices(f"{error}. Check that every quote is closed", line) from error
    if cells:
        raise UnreadablePrices("a quote is never closed. Close it, or fetch the whole file", last_line)
