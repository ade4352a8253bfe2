"""Sorts the spans of any number of files into turns, on disk.

An export may list spans in any order, and spread one trace over several files.
"""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from mendloop.producers.readers import threads
from mendloop.producers.readers.runs import Run
from mendloop.producers.readers.spans import Span, merged
from mendloop.producers.readers.threads import Place

_SCHEMA = """
CREATE TABLE spans (trace TEXT, start INTEGER, source INTEGER, body BLOB);
CREATE INDEX spans_by_trace ON spans (trace, start);
CREATE TABLE clues (key TEXT PRIMARY KEY, places BLOB) WITHOUT ROWID;
CREATE TABLE placed (trace TEXT, turn TEXT, place BLOB);
CREATE INDEX placed_by_turn ON placed (turn);
"""
_span = msgspec.json.Decoder(Span)


@dataclass(frozen=True, slots=True)
class SortedRun:
    run: Run
    place: Place
    sources: set[int]


class _Clues:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def get(self, key: str) -> list[Place] | None:
        row = self._database.execute("SELECT places FROM clues WHERE key = ?", (key,)).fetchone()
        return msgspec.json.decode(row[0], type=list[Place]) if row else None

    def __setitem__(self, key: str, places: list[Place]) -> None:
        self._database.execute(
            "REPLACE INTO clues VALUES (?, ?)", (key, msgspec.json.encode(places))
        )


class Sorter:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.executescript(_SCHEMA)

    def add(self, span: Span, source: int) -> None:
        row = (span.trace, span.start or None, source, msgspec.json.encode(span))
        self._database.execute("INSERT INTO spans VALUES (?, ?, ?, ?)", row)

    def runs(self) -> Iterator[SortedRun]:
        """Oldest first, or in the files' order where there are no times."""
        query, clues = self._database.execute, _Clues(self._database)
        for (trace,) in query("SELECT trace FROM spans GROUP BY 1 ORDER BY MIN(start), MIN(rowid)"):
            rows = query("SELECT body FROM spans WHERE trace = ? ORDER BY rowid", (trace,))
            place = threads.place(Run(merged(_span.decode(body) for (body,) in rows)), clues)
            query(
                "INSERT INTO placed VALUES (?, ?, ?)",
                (trace, place.turn, msgspec.json.encode(place)),
            )
        for turn, body in query("SELECT turn, place FROM placed WHERE trace = turn ORDER BY rowid"):
            found = query(
                "SELECT source, body FROM placed JOIN spans USING (trace) WHERE turn = ? "
                "ORDER BY spans.rowid",
                (turn,),
            ).fetchall()
            yield SortedRun(
                Run(merged(_span.decode(span) for _, span in found)),
                msgspec.json.decode(body, type=Place),
                {source for source, _ in found},
            )
