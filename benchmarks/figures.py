"""Prints figures as a Markdown table, and fails the run if one misses its target."""

from collections.abc import Sequence
from dataclasses import dataclass

import click


@dataclass(frozen=True, slots=True)
class Figure:
    name: str
    value: str
    # Empty for a figure that is only reported.
    target: str = ""
    met: bool = True


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, ["-" * width for width in widths], *rows):
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        click.echo(f"| {' | '.join(cells)} |")


def conclude(figures: Sequence[Figure]) -> None:
    print_table(
        ("Figure", "Measured", "Target", ""),
        [(f.name, f.value, f.target, f.target and ("met" if f.met else "MISSED")) for f in figures],
    )
    if missed := [figure.name for figure in figures if not figure.met]:
        raise click.ClickException(f"missed: {'; '.join(missed)}")
