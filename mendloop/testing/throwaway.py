"""A harness for one test."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic_settings import PydanticBaseSettingsSource

from mendloop.config import HarnessConfig
from mendloop.harness import Harness

_CODE = ("verifier", "redactor", "metrics", "cli", "replay")


class _Given(HarnessConfig):
    """A developer's shell may name a real fleet's Redis, or a model that costs money."""

    @classmethod
    def settings_customise_sources(  # type: ignore[override]
        cls, *_: Any, init_settings: PydanticBaseSettingsSource, **__: Any
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return (init_settings,)


@contextmanager
def throwaway_harness(**options: Any) -> Iterator[Harness]:
    """Takes settings, and the arguments of `Harness.create`. It ignores `HARNESS_*`.

    The workers are the real ones, on a store in a temporary folder that needs no Redis.
    """
    code = {name: options.pop(name) for name in _CODE if name in options}
    with tempfile.TemporaryDirectory(prefix="mendloop-test-") as root:
        config = _Given(**{"harness_root": root, "embedded_store": "file", **options})
        with Harness.create(config, **code) as harness:
            yield harness
