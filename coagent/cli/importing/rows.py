"""From a CSV or JSON Lines file to rows."""

import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any

from coagent import InvalidValue, LimitExceeded, limits
from coagent.cli.importing.fields import FIELDS, field_of
from coagent.plain import clip

FILE_BYTES = limits.WRITE_BYTES
DELIMITERS = ",;\t|"
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
ROWS_ABOVE_HEADER = 30


@dataclass(frozen=True)
class Row:
    place: str
    cells: dict[str, Any]
    typed: bool  # from JSON, where a string is only a string


def refusal(place: str, problem: object) -> InvalidValue:
    return InvalidValue(f"{place}: {str(problem).removesuffix('.')}. Nothing was imported.")


def read_rows(file: IO[bytes], encoding: str | None) -> list[Row]:
    data = file.read(FILE_BYTES + 1)
    if len(data) > FILE_BYTES:
        raise LimitExceeded(f"The file is larger than the limit of {FILE_BYTES // limits.MIB} MiB. Split it.")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InvalidValue("This is a workbook or an archive. Save the sheet as CSV, and import that.")
    try:
        text = data.decode(encoding or json.detect_encoding(data))
    except LookupError:
        raise InvalidValue(f"There is no encoding {encoding!r}.") from None
    except UnicodeDecodeError as error:
        advice = "Save it as UTF-8, or pass --encoding (cp1252 for Excel in English and Western Europe)"
        line = data.count(b"\n", 0, error.start) + 1
        raise refusal(f"Line {line}", f"this is not {error.encoding} text. {advice}") from None
    text = io.StringIO(text, newline=None).read().removeprefix("\ufeff")
    if fenced := re.fullmatch(r"```\w*(\n.*)```", text.rstrip(), re.DOTALL):  # as a model gives it
        text = fenced[1]
    is_json = str(getattr(file, "name", "")).endswith(JSON_SUFFIXES) or re.match(r"\s*(\[\s*)?\{", text)
    return list(_json_rows(text) if is_json else _csv_rows(text))


def _json_rows(text: str) -> Iterator[Row]:
    """An object a line; or as `jq` prints them, over several lines or in an array."""
    decoder, gap = json.JSONDecoder(), re.compile(r"[\s\ufeff]*")
    position, counted, line = 0, 0, 1
    while (match := gap.match(text, position)) and (start := match.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, position = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            problem = f"this is not JSON ({error.msg} at line {error.lineno}, column {error.colno})"
            raise refusal(f"Line {line}", problem) from None
        except (ValueError, RecursionError):
            raise refusal(f"Line {line}", "it is nested too deeply, or has too long a number") from None
        for number, cells in enumerate(value if isinstance(value, list) else [value], 1):
            place = f"Item {number}" if isinstance(value, list) else f"Line {line}"
            if not isinstance(cells, dict):
                raise refusal(place, "a task must be a JSON object")
            yield Row(place, cells, typed=True)


def _records(text: str, delimiter: str, strict: bool) -> Iterator[tuple[str, list[str]]]:
    csv.field_size_limit(FILE_BYTES)
    padded = delimiter != "\t"
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=strict, skipinitialspace=padded)
    line = 1
    try:
        for cells in reader:
            yield f"Line {line}", [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise refusal(f"Line {line}", f"a quote is not closed, or text follows it ({error})") from None


def _find_header(text: str) -> tuple[str, int]:
    """The delimiter and row that give a title column, and the most others that we know."""
    best: tuple[int, str, int] | None = None
    for delimiter in DELIMITERS:
        with suppress(InvalidValue):
            for index, (_, cells) in enumerate(islice(_records(text, delimiter, False), ROWS_ABOVE_HEADER)):
                known = set(map(field_of, cells)) & set(FIELDS)
                score = 1000 * len(known) + sum(map(bool, cells))
                if "title" in known and (best is None or score > best[0]):
                    best = score, delimiter, index
    if best is None:
        first = clip(text.lstrip().partition("\n")[0], 100)
        raise InvalidValue(
            f"No header row has a column called title (the file begins {first!r}). Nothing was imported."
        )
    return best[1:]


def _csv_rows(text: str) -> Iterator[Row]:
    delimiter, index = _find_header(text)
    (place, header), *records = islice(_records(text, delimiter, True), index, None)
    fields = [field for field in map(field_of, header) if field in FIELDS]
    if twice := [field for field in fields if fields.count(field) > 1]:
        raise refusal(place, f"two columns give the {twice[0]}")
    for place, cells in records:
        if not any(cells) or [cell.lstrip("\ufeff") for cell in cells] == header:
            continue
        if any(cells[len(header) :]):
            raise refusal(place, f"it has more cells than the header. Quote any that holds {delimiter!r}")
        names = (name or f"column {number}" for number, name in enumerate(header, 1))
        yield Row(place, dict(zip(names, cells, strict=False)), typed=False)
