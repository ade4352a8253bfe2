"""Output for people. Nothing that passes through here is read as an escape code."""

import shutil
import sys
import textwrap
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, zip_longest

import click

from mendloop.domain.text import counted as counted
from mendloop.domain.text import printable

# By the tone of an event.
COLOURS = {"good": "green", "warn": "yellow", "bad": "red", "change": "cyan"}

_NARROWEST = 30


@dataclass(frozen=True, slots=True)
class Styled:
    text: str
    # Any of `bold`, `dim` and a colour.
    style: str = ""


Cell = Styled | str


def lines(*cells: Cell, indent: int = 0) -> list[str]:
    return table([[cell] for cell in cells], indent=indent)


def table(rows: Iterable[Sequence[Cell]], *headings: str, indent: int = 0) -> list[str]:
    """On a terminal the last column wraps. In a pipe a row stays one line, for grep."""
    head = [[Styled(heading, "dim") for heading in headings]] if headings else []
    cells = [[_cleaned(cell) for cell in row] for row in (*head, *rows)]
    columns = zip_longest(*(row[:-1] for row in cells), fillvalue=Styled(""))
    widths = [max(_width(cell.text) for cell in column) + 2 for column in columns]
    printed = []
    for *first, last in cells:
        margin = indent + sum(widths[: len(first)])
        lead = " " * indent + "".join(
            _painted(cell.text, cell.style) + " " * (width - _width(cell.text))
            for cell, width in zip(first, widths, strict=False)
        )
        for part in _wrapped(last.text, margin):
            printed.append((lead + _painted(part, last.style)).rstrip())
            lead = " " * margin
    return printed


def show(*blocks: Iterable[str]) -> None:
    """Prints what `lines` and `table` gave. click drops the colours in a pipe."""
    click.echo("\n".join(line for block in blocks for line in block))


def say(*cells: Cell, indent: int = 0) -> None:
    show(lines(*cells, indent=indent))


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Gives a function that adds to the count. Shown on standard error, if that is a terminal."""
    with click.progressbar(
        None if total else count(),
        total or None,
        label,
        hidden=not sys.stderr.isatty(),
        show_pos=True,
        file=sys.stderr,
    ) as bar:
        yield bar.update


def _cleaned(cell: Cell) -> Styled:
    return (
        Styled(printable(cell))
        if isinstance(cell, str)
        else Styled(printable(cell.text), cell.style)
    )


def _wrapped(text: str, margin: int) -> list[str]:
    if not sys.stdout.isatty():
        return [text]
    room = max(shutil.get_terminal_size().columns - margin, _NARROWEST)
    return textwrap.wrap(text, room, break_long_words=False, break_on_hyphens=False) or [""]


def _painted(text: str, style: str) -> str:
    if not (text and (words := set(style.split()))):
        return text
    colour = next(iter(words - {"bold", "dim"}), None)
    return click.style(text, colour, bold="bold" in words or None, dim="dim" in words or None)


def _width(text: str) -> int:
    wide = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    return len(text) + wide - sum(map(bool, map(unicodedata.combining, text)))
