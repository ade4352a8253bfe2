"""The journal's archive: gzipped files in the backup format, each with a checksum."""

import gzip
import hashlib
import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from msgspec import Raw, Struct

from mendloop.store import lines
from mendloop.store.clock import new_id
from mendloop.store.errors import StoreError

# An entry's id, and its event as JSON.
Page = list[tuple[str, bytes]]


class Segment(Struct, frozen=True):
    file: str
    last: str
    events: int
    sha256: str


def write(folder: Path, namespace: str, after: str, pages: Iterable[Page]) -> Segment:
    """Returns once the file is on disk, and has been read back."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    fresh, last, events = folder / f".{new_id('writing')}", "", 0
    try:
        with open(fresh, "wb", opener=lines.private_opener) as raw:
            with gzip.GzipFile("", "wb", 5, raw, mtime=0) as file:
                header = lines.Header(lines.FORMAT_VERSION, namespace, sealed=True, after=after)
                file.write(lines.encode_lines([header]))
                for page in pages:
                    file.write(lines.encode_lines([lines.EventLine(e, Raw(b)) for e, b in page]))
                    last, events = page[-1][0], events + len(page)
                file.write(lines.encode_lines([lines.End(events + 1)]))
            raw.flush()
            os.fsync(raw.fileno())
        with gzip.open(fresh) as written:
            if sum(1 for _ in written) != events + 2:
                raise StoreError(f"a segment written to {folder} did not read back whole")
        checksum, (milliseconds, _, number) = _checksum(fresh), last.partition("-")
        # Padded, so that the names sort in the journal's order.
        name = f"{milliseconds:0>14}-{number:0>7}.{checksum[:16]}.jsonl.gz"
        fresh.replace(folder / name)
    finally:
        fresh.unlink(missing_ok=True)
    directory = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)
    return Segment(name, last, events, checksum)


def read(folder: Path | None, segment: Segment, size: int) -> Iterator[Page]:
    if folder is None:
        raise StoreError("the journal's start is archived: set archive_dir to the workers' folder")
    path = folder / segment.file
    if not path.is_file():
        raise StoreError(
            f"{path} is missing from the archive: set archive_dir, or restore the file"
        )
    if _checksum(path) != segment.sha256:
        raise StoreError(f"{path} is damaged: its checksum is wrong. Restore it from a copy")
    with gzip.open(path) as file:
        decoded = (lines.decode_line(text, path) for text in file)
        events = ((e.entry, bytes(e.event)) for e in decoded if isinstance(e, lines.EventLine))
        while page := list(islice(events, size)):
            yield page


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
