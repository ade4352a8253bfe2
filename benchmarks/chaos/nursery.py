"""Starts processes that cannot outlive their parent, even if it is killed while they are paused."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar

import click
from redis import RedisError

T = TypeVar("T")

REPOSITORY = Path(__file__).parents[2]
_PATIENCE_S = 90
# It leads the children's process group, and kills it when its input closes or its time is up.
# An alarm in each child would not do: a paused process ignores it, and Redis 8 handles it.
_REAPER = (
    "import os, select, signal, sys; select.select([0], [], [], float(sys.argv[1])); "
    "os.killpg(os.getpid(), signal.SIGKILL)"
)


class Nursery:
    def __init__(self, folder: Path, lifetime_s: float) -> None:
        self.folder = folder
        self._children: list[subprocess.Popen[bytes]] = []
        self._reaper = subprocess.Popen(
            [sys.executable, "-c", _REAPER, str(lifetime_s)], stdin=subprocess.PIPE, process_group=0
        )

    def start(
        self, name: str, command: Sequence[str], variables: Mapping[str, str] | None = None
    ) -> subprocess.Popen[bytes]:
        """Its output is added to `log(name)`."""
        with self.log(name).open("ab") as log:
            child = subprocess.Popen(
                command,
                cwd=REPOSITORY,
                env={**os.environ, **(variables or {})},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=self._reaper.pid,
            )
        self._children.append(child)
        return child

    def log(self, name: str) -> Path:
        return self.folder / f"{name}.log"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reaper.communicate()
        for child in self._children:
            child.wait()


def wait_for(what: str, condition: Callable[[], T | None]) -> T:
    """A server that does not answer is one more reason to keep waiting."""
    deadline, cause = time.monotonic() + _PATIENCE_S, ""
    while time.monotonic() < deadline:
        try:
            if result := condition():
                return result
        except RedisError as error:
            cause = f" ({error})"
        time.sleep(0.03)
    raise click.ClickException(f"gave up waiting for {what}{cause}")
