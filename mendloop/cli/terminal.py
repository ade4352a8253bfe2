"""Output for people. Nothing that passes through here is read as markup or as an escape code."""

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from mendloop.domain.text import counted as counted
from mendloop.domain.text import printable

# By the tone of an event.
COLOURS = {"good": "green", "warn": "yellow", "bad": "red", "change": "cyan"}


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def plain(text: object, style: str = "") -> Text:
    return Text(printable(str(text)), style)


def progress() -> Progress:
    """On standard error, and only if that is a terminal."""
    errors = console(stderr=True)
    return Progress(
        TextColumn("{task.description}"),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=errors,
        transient=True,
        disable=not errors.is_terminal,
    )
