"""Finds the records in a JSON or JSON Lines file, and says where each bad one is."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

# A JSON document, or one line of JSON Lines, is parsed in memory.
MAX_DOCUMENT_CHARS = 512 * 2**20

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_PROBED_LINES = 20
_SPACE = re.compile(r"\s*")
# What `surrogateescape` makes of bytes that are not UTF-8.
_UNDECODED = re.compile("[\udc80-\udcff]")
_TOO_LARGE = f"is over {MAX_DOCUMENT_CHARS // 2**20} MiB: split it into lines of JSON Lines"


@dataclass(frozen=True, slots=True)
class Record:
    position: str
    value: Any


@dataclass(frozen=True, slots=True)
class BadRecord:
    position: str
    reason: str


def read_records(path: Path) -> Iterator[Record | BadRecord]:
    try:
        with open_text(path) as file:
            lines = _numbered(file)
            head = list(islice(lines, _PROBED_LINES))
            if _is_json_lines([line for _, line in head]):
                for number, line in chain(head, lines):
                    yield from _parse(line, number, f"line {number}")
            elif head:
                yield from _parse(_whole(head, file), 1, "")
    except (OSError, UnicodeError, OverflowError) as error:
        yield BadRecord("", getattr(error, "strerror", None) or str(error))


def open_text(path: Path) -> TextIO:
    file = path.open("rb")
    start = file.peek(4)[:4]
    encoding = next((name for bom, name in _BOMS if start.startswith(bom)), None)
    errors = "strict" if encoding else "surrogateescape"
    return io.TextIOWrapper(file, encoding or "utf-8-sig", errors)


def _numbered(file: TextIO) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_DOCUMENT_CHARS + 1), ""), 1):
        if len(line) > MAX_DOCUMENT_CHARS:
            raise OverflowError(f"line {number} {_TOO_LARGE}")
        if line.strip():
            # Files that were joined with `cat` have a byte-order mark in the middle.
            yield number, line.removeprefix("\ufeff")


def _whole(head: list[tuple[int, str]], file: TextIO) -> str:
    """The document again, with its blank lines, so that positions in errors are right."""
    lines = dict(head)
    text = "".join(lines.get(number, "\n") for number in range(1, head[-1][0] + 1))
    text += file.read(MAX_DOCUMENT_CHARS + 1)
    if len(text) > MAX_DOCUMENT_CHARS:
        raise OverflowError(f"the file {_TOO_LARGE}")
    return text


def _is_json_lines(head: list[str]) -> bool:
    """A line is a whole record. The first may be a broken one, but not a document's opening."""
    if len(head) < 2 or head[0].strip() in ("[", "{"):
        return False
    if any(line.rstrip().endswith("},") for line in head[:-1]) and head[0].lstrip()[0] == "[":
        return False
    return any(line.lstrip()[0] in "{[" and _parses(line) for line in head)


def _parses(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _parse(text: str, first_line: int, position: str) -> Iterator[Record | BadRecord]:
    if found := _UNDECODED.search(text):
        line = first_line + text.count("\n", 0, found.start())
        yield BadRecord(f"line {line}", "is not UTF-8: save the file as UTF-8")
        return
    decoder, at = json.JSONDecoder(), _skip(text, 0)
    # Several documents may follow one another, as `jq` prints them.
    while at < len(text):
        line = first_line + text.count("\n", 0, at)
        try:
            value, end = decoder.raw_decode(text, at)
        except RecursionError:
            yield BadRecord(f"line {line}", "is nested too deeply")
            return
        except ValueError as error:
            yield from _salvage(text, at, position)
            yield _syntax_error(error, first_line, line)
            return
        alone = at == _skip(text, 0) and _skip(text, end) == len(text)
        yield from _unpack(value, position if position or alone else f"line {line}")
        at = _skip(text, end)


def _syntax_error(error: ValueError, first_line: int, line: int) -> BadRecord:
    if not isinstance(error, json.JSONDecodeError):
        return BadRecord(f"line {line}", "holds a number too long to read")
    # An error at the very end belongs to the last line that has any text.
    at = min(error.pos, len(error.doc.rstrip()))
    line = first_line + error.doc.count("\n", 0, at)
    column = at - error.doc.rfind("\n", 0, at)
    return BadRecord(f"line {line}, column {column}", f"is not valid JSON ({error.msg})")


def _skip(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at


def _salvage(text: str, at: int, position: str) -> Iterator[Record]:
    """The whole records that come before the damage in an array, as in a file cut short."""
    decoder, number = json.JSONDecoder(), 0
    while text[at : at + 1] == ("," if number else "["):
        try:
            value, end = decoder.raw_decode(text, _skip(text, at + 1))
        except (ValueError, RecursionError):
            return
        if _is_message(value):
            return
        number += 1
        yield Record(_within(position, f"record {number}"), value)
        at = _skip(text, end)


def _unpack(value: Any, position: str) -> Iterator[Record]:
    if isinstance(value, dict) and isinstance(value.get("simulations"), list):
        for number, run in enumerate(value["simulations"], 1):
            named = isinstance(run, dict) and run.get("session_id") is None and "id" in run
            record = {**run, "session_id": run["id"]} if named else run
            yield Record(_within(position, f"simulation {number}"), record)
    elif isinstance(value, list) and value and _is_message(value[0]):
        yield Record(position, {"messages": value})
    elif isinstance(value, list):
        for number, item in enumerate(value, 1):
            yield from _unpack_item(item, _within(position, f"record {number}"))
    else:
        yield Record(position, value)


def _unpack_item(item: Any, position: str) -> Iterator[Record]:
    bare = isinstance(item, list) and item and _is_message(item[0])
    if bare or isinstance(item, dict):
        yield from _unpack(item, position)
    else:
        yield Record(position, item)


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and "role" in value and not {"messages", "traj"} & value.keys()


def _within(position: str, part: str) -> str:
    return f"{position}, {part}" if position else part
