"""Output for people. Nothing that passes through here is read as an escape code."""

import math
import os
import re
import shutil
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate, count, zip_longest

import click

from mendloop.domain.text import counted as counted
from mendloop.domain.text import printable

# By the tone of an event.
COLOURS = {"good": "green", "warn": "yellow", "bad": "red", "change": "cyan"}

_GAP = 2
# The last column holds the prose, so the others give way before it gets narrower than this.
_PROSE = 24
_NARROWEST = 8
# A command in backticks counts as one word, so that it can be copied.
_WORD = re.compile(r"( *)((?:`[^`]{1,70}`|[^ ])+)")
_NO_WIDTH = ("Mn", "Me", "Cf")
_HOME_AND_ERASE = "\x1b[H\x1b[J"


@dataclass(frozen=True, slots=True)
class Styled:
    text: str
    # Any of `bold`, `dim` and a colour.
    style: str = ""
    # It is there to be copied, so only the terminal may break it.
    whole: bool = False


Cell = Styled | str


def lines(*cells: Cell, indent: int = 0) -> list[str]:
    return table([[cell] for cell in cells], indent=indent)


def table(rows: Iterable[Sequence[Cell]], *headings: str, indent: int = 0) -> list[str]:
    """On a terminal the cells wrap. In a pipe a row stays one line, for grep."""
    head = [[Styled(heading, "dim") for heading in headings]] if headings else []
    cells = [[_cleaned(cell) for cell in row] for row in (*head, *rows)]
    columns = [[cell.text for cell in at] for at in zip_longest(*cells, fillvalue=Styled(""))]
    widths = [max(map(_width, column)) for column in columns]
    if columns and sys.stdout.isatty():
        room = shutil.get_terminal_size().columns - indent - _GAP * (len(columns) - 1)
        widths = _fitted(columns, widths, room)
    printed = []
    for row in cells:
        wrapped = [
            _wrapped(cell, widths[at], last=at == len(columns) - 1) for at, cell in enumerate(row)
        ]
        for parts in zip_longest(*wrapped, fillvalue=""):
            padded = (
                painted(part, cell.style) + " " * (width + _GAP - _width(part))
                for part, cell, width in zip(parts, row, widths, strict=False)
            )
            printed.append((" " * indent + "".join(padded)).rstrip())
    return printed


def show(*blocks: Iterable[str]) -> None:
    """Prints what `lines` and `table` gave. click drops the colours in a pipe."""
    click.echo("\n".join(line for block in blocks for line in block))


def say(*cells: Cell, indent: int = 0) -> None:
    show(lines(*cells, indent=indent))


def redraw(versions: Iterable[Sequence[str]]) -> None:
    """Fills the screen with the first that fits, or the top of the last. A pipe gets the first."""
    if not sys.stdout.isatty():
        show(next(iter(versions)), [""])
        return
    columns, rows = shutil.get_terminal_size()
    for shown in versions:
        heights = [math.ceil(_width(click.unstyle(line)) / columns) or 1 for line in shown]
        # The cursor takes a row.
        if sum(heights) < rows:
            break
    else:
        kept = sum(height < rows - 1 for height in accumulate(heights))
        hidden = f"({counted(len(shown) - kept, 'more line')} in a taller window)"
        shown = [*shown[:kept], painted(hidden[:columns], "dim")]
    # In one write with the text, so that the screen is never seen blank.
    click.echo(_HOME_AND_ERASE + "\n".join(shown))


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


def painted(text: str, style: str) -> str:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    if plain or not (text and (words := set(style.split()))):
        return text
    colour = next(iter(words - {"bold", "dim"}), None)
    return click.style(text, colour, bold="bold" in words or None, dim="dim" in words or None)


def _cleaned(cell: Cell) -> Styled:
    styled = Styled(cell) if isinstance(cell, str) else cell
    return replace(styled, text=printable(styled.text))


def _fitted(columns: Sequence[Sequence[str]], natural: Sequence[int], room: int) -> list[int]:
    """The widest column gives way: first at its spaces, and then, if it must, within words."""
    widths = [min(width, max(room, _NARROWEST)) for width in natural]
    words = [max(map(_width, " ".join(column).split(" "))) for column in columns[:-1]]
    for floors in (words, [_NARROWEST] * len(words)):
        while sum(widths) > room and (
            roomy := [at for at, floor in enumerate((*floors, _PROSE)) if widths[at] > floor]
        ):
            widths[max(roomy, key=widths.__getitem__)] -= 1
    return [*widths[:-1], max(room - sum(widths[:-1]), _NARROWEST)]


def _wrapped(cell: Styled, room: int, *, last: bool) -> list[str]:
    if cell.whole or _width(cell.text) <= room:
        return [cell.text]
    margin = cell.text.removesuffix(cell.text.lstrip(" "))
    done, line = [], margin
    for space, word in _WORD.findall(cell.text.lstrip(" ")):
        # In the last column an id may overflow, which harms no other and keeps it in one piece.
        unbroken = _width(margin + word) <= room or (last and word.isascii())
        for piece in [word] if unbroken else word:
            if line.strip() and _width(line + space + piece) > room:
                done.append(line)
                line, space = margin, ""
            line, space = line + space + piece, ""
    return [*done, line]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    seen = (character for character in text if unicodedata.category(character) not in _NO_WIDTH)
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in seen)
