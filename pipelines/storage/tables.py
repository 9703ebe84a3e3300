"""Reading some columns of a table as text, from CSV, TSV, Excel, JSON Lines or Parquet."""

import csv
import io
import json
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple
from zipfile import BadZipFile

import pyarrow as pa
import pyarrow.parquet as pq

from pipelines import storage
from pipelines.errors import LipsyncError, UnusableFile, one_line

_DELIMITERS = ",;\t"
_LONGEST_HEADER = 100_000  # the reader refuses a cell that is much longer

Needed = Sequence[tuple[str, ...]]
"""Of each group, one column will do."""


class Table(NamedTuple):
    columns: list[str]
    """All of them, in lower case and with underscores between words."""
    rows: list[tuple[str, dict[str, str]]]
    """Where each is, such as `line 3`, and those of its wanted cells that are not empty."""


def read_table(location: str, needed: Needed, wanted: Collection[str]) -> Table:
    suffix = storage.suffix_of(location)
    if suffix in (".xls", ".ods", ".numbers"):
        raise UnusableFile(location, "is a kind of workbook that cannot be read", "save it as .xlsx")
    if suffix in (".xlsx", ".xlsm"):
        columns, rows = _workbook(location, needed)
    elif suffix in (".jsonl", ".ndjson", ".json"):
        columns, rows = _json_lines(location)
    elif suffix in (".parquet", ".pq"):
        columns, rows = _parquet(location, wanted)
    else:
        columns, rows = _delimited(location, needed)
    if missing := _missing(needed, columns):
        raise LipsyncError(f"{location}: has no column {' or '.join(map(repr, missing[0]))}")
    if doubled := [column for column in columns if column in wanted and columns.count(column) > 1]:
        raise LipsyncError(f"{location}: has the column {doubled[0]!r} twice")
    texts = (
        (where, {name: text for name, cell in row if name in wanted and (text := _text(cell))})
        for where, row in rows
        if any(_text(cell) for _, cell in row)
    )
    return Table(columns, list(texts))


_Rows = Iterator[tuple[str, list[tuple[str, object]]]]


def _missing(needed: Needed, columns: list[str]) -> Needed:
    return [group for group in needed if set(group).isdisjoint(columns)]


def _delimited(location: str, needed: Needed) -> tuple[list[str], _Rows]:
    """The header may stand under a title. The delimiter is the one that makes it a header."""
    lines = io.StringIO(storage.read_text(location), newline="").readlines()
    for delimiter in _DELIMITERS:
        split = partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
        for number, line in enumerate(lines, start=1):
            if not _missing(needed, header := list(map(_name, next(split([line[:_LONGEST_HEADER]]))))):
                return header, _under(header, lines, number, split, location)
    raise _no_header(location, needed)


def _no_header(location: str, needed: Needed) -> LipsyncError:
    names = ", ".join(" or ".join(group) for group in needed)
    return LipsyncError(f"{location}: needs a header row that names the columns {names}")


def _workbook(location: str, needed: Needed) -> tuple[list[str], _Rows]:
    """Read the one sheet that has the header. A formula gives the value that was saved with it."""
    import pandas as pd

    content = io.BytesIO(storage.read_bytes(location))
    try:
        sheets = pd.read_excel(content, None, header=None, dtype=str, na_filter=False, engine="openpyxl")
    except (BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise UnusableFile(
            location, "not an Excel workbook, or one with a password", one_line(error)
        ) from error
    found = {}
    for name, sheet in sheets.items():
        rows = sheet.fillna("").to_numpy().tolist()
        headers = (list(map(_name, row)) for row in rows)
        if first := next((n for n, header in enumerate(headers, 1) if not _missing(needed, header)), 0):
            found[name] = list(map(_name, rows[first - 1])), list(enumerate(rows, 1))[first:]
    if len(found) > 1:
        raise UnusableFile(
            location, "has several sheets with such a header", f"keep one of {', '.join(found)}"
        )
    if not found:
        raise _no_header(location, needed)
    ((header, numbered),) = found.values()
    return header, ((f"row {n}", list(zip(header, row, strict=True))) for n, row in numbered)


def _under(header: list[str], lines: list[str], skipped: int, split: Any, location: str) -> _Rows:
    reader, line = split(lines[skipped:]), skipped + 1
    try:
        for cells in reader:
            if len(own := lines[line - 1 : skipped + reader.line_num]) > 1:
                next(split(own, strict=True))  # or a stray quote would swallow the rows after it
            if any(map(_text, cells[len(header) :])):
                raise LipsyncError(
                    f"{location}, line {line}: more cells than the header has; "
                    "put quotes round a cell with a comma in it"
                )
            yield f"line {line}", list(zip(header, cells, strict=False))
            line += len(own)
    except csv.Error as error:
        raise LipsyncError(f"{location}, line {line}: a quote is never closed ({error})") from error


def _json_lines(location: str) -> tuple[list[str], _Rows]:
    rows = []
    for number, line in enumerate(io.StringIO(storage.read_text(location), newline=None), start=1):
        where = f"line {number}"
        try:
            row = json.loads(
                line.strip() or "{}", parse_int=str, parse_float=str, parse_constant=lambda _: ""
            )
        except json.JSONDecodeError as error:
            raise LipsyncError(f"{location}, {where}: is not one JSON object ({error.msg})") from error
        if not isinstance(row, dict):
            raise LipsyncError(f"{location}, {where}: is not one JSON object")
        if len(set(map(_name, row))) < len(row):
            raise LipsyncError(f"{location}, {where}: has a key twice")
        rows.append((where, [(_name(key), value) for key, value in row.items()]))
    return list(dict.fromkeys(name for _, row in rows for name, _ in row)), iter(rows)


def _parquet(location: str, wanted: Collection[str]) -> tuple[list[str], _Rows]:
    try:
        file = pq.ParquetFile(pa.BufferReader(storage.read_bytes(location)))
        names = file.schema_arrow.names
        table = file.read([name for name in names if _name(name) in wanted], use_threads=False)
        cells = [column.cast(pa.string()).to_pylist() for column in table.columns]
    except pa.ArrowException as error:
        raise UnusableFile(location, "not a Parquet table of text and numbers", one_line(error)) from error
    header = list(map(_name, table.column_names))
    rows = enumerate(zip(*cells, strict=True), start=1)
    return list(map(_name, names)), ((f"row {n}", list(zip(header, row, strict=True))) for n, row in rows)


def _name(cell: str) -> str:
    return "_".join(cell.lower().replace("-", " ").split())


def _text(cell: object) -> str:
    return "" if cell is None else str(cell).strip()
