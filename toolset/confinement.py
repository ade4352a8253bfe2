"""Runs `pandaprobe` with only its own credentials, and for only so long."""

import asyncio
import os
import shutil
import signal
import sysconfig
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL

from mendloop.config import HarnessConfig
from mendloop.toolset.pandaprobe import Platform, PlatformError

PANDAPROBE = "pandaprobe"
TIMED_OUT, CANNOT_RUN, NOT_FOUND = 124, 126, 127

_API_KEY = "PANDAPROBE_API_KEY"
# What may pass is listed, since no pattern knows every name that a secret goes by.
_PASSED_ON = frozenset(
    {_API_KEY, "PANDAPROBE_PROJECT_NAME", "PANDAPROBE_ENDPOINT"}
    | {"PATH", "HOME", "TMPDIR", "TZ", "LANG", "LC_ALL", "LC_CTYPE"}
    | {"SSL_CERT_FILE", "SSL_CERT_DIR", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"}
    | {"http_proxy", "https_proxy", "no_proxy"}
)
_MAX_REPLY_BYTES = 32 * 2**20
_REAPING_S = 0.25


@dataclass(frozen=True, slots=True)
class Ran:
    exit_code: int
    stdout: bytes = b""
    stderr: bytes = b""
    timed_out: bool = False
    # It printed too much, and was stopped.
    overflowed: bool = False


class _Output(asyncio.SubprocessProtocol):
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.streams = {1: bytearray(), 2: bytearray()}
        self.overflowed = False
        self.exited, self.over = asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if not self.overflowed:
            self.streams[fd] += data
        if len(self.streams[fd]) > self._limit:
            self.overflowed = True
            self.over.set()

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.over.set()


def find_binary(config: HarnessConfig) -> str | None:
    name = config.pandaprobe_binary or PANDAPROBE
    return shutil.which(name) or shutil.which(name, path=sysconfig.get_path("scripts"))


async def run_pandaprobe(
    config: HarnessConfig,
    arguments: Sequence[str],
    *,
    timeout: float | None,
    max_bytes: int,
    folder: Path | None = None,
) -> Ran:
    if (path := find_binary(config)) is None:
        return Ran(NOT_FOUND, stderr=f"{PANDAPROBE} is not installed, or is not on PATH\n".encode())
    variables = {name: value for name, value in os.environ.items() if name in _PASSED_ON}
    process, output = await asyncio.get_running_loop().subprocess_exec(
        lambda: _Output(max_bytes),
        os.path.join(os.getcwd(), path),
        *arguments,
        stdin=DEVNULL,
        cwd=folder,
        env=variables,
        # A group of its own, so that whatever it starts can be stopped with it.
        start_new_session=True,
    )
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(output.over.wait(), timeout)
        timed_out = not output.over.is_set()
    finally:
        await asyncio.shield(_stop(process, output))
    stdout, stderr = (_masked(bytes(s), variables.get(_API_KEY)) for s in output.streams.values())
    code = process.get_returncode()
    code = -signal.SIGKILL if code is None else code
    # A death by signal is numbered as a shell would.
    code = TIMED_OUT if timed_out else 128 - code if code < 0 else code
    return Ran(code, stdout, stderr, timed_out, output.overflowed)


async def _stop(process: asyncio.SubprocessTransport, output: _Output) -> None:
    if output.overflowed or not output.over.is_set():
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.get_pid(), signal.SIGKILL)
        with suppress(TimeoutError):
            await asyncio.wait_for(output.exited.wait(), _REAPING_S)
    process.close()


def _masked(output: bytes, key: str | None) -> bytes:
    """An error or a debug line may quote the key. A very short one would match ordinary text."""
    return output.replace(os.fsencode(key), b"[redacted]") if key and len(key) >= 8 else output


@dataclass(frozen=True, slots=True)
class _Confined:
    config: HarnessConfig

    async def run(self, *args: str, timeout: float | None = None) -> Ran:
        ran = await run_pandaprobe(self.config, args, timeout=timeout, max_bytes=_MAX_REPLY_BYTES)
        if ran.exit_code == NOT_FOUND:
            raise PlatformError("is not installed, or is not on PATH", lasting=True)
        if ran.timed_out:
            raise PlatformError("did not answer in time")
        if ran.overflowed:
            raise PlatformError("printed too much", lasting=True)
        return ran


def confined_platform(config: HarnessConfig) -> Platform | None:
    return Platform(_Confined(config)) if config.pandaprobe_binary else None
