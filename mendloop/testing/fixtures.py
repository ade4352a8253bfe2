"""A pytest plugin. pytest loads it in every run, so it imports the harness only on use."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING

import pytest

from mendloop.testing.model_server import ScriptedModel

if TYPE_CHECKING:
    from mendloop.harness import Harness


@pytest.fixture
def make_mendloop_harness() -> Iterator[Callable[..., "Harness"]]:
    """Makes throwaway harnesses, from settings and the arguments of `Harness.create`."""
    from mendloop.testing.throwaway import throwaway_harness

    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(throwaway_harness(**options))


@pytest.fixture
def mendloop_harness(make_mendloop_harness: Callable[..., "Harness"]) -> "Harness":
    """A harness with the default settings and an empty store, closed after the test."""
    return make_mendloop_harness()


@pytest.fixture
def scripted_model() -> Iterator[ScriptedModel]:
    """A model server on loopback. Give it answers with `queue`, or set its `default`."""
    with ScriptedModel() as model:
        yield model
