"""For tests of code that uses mendloop. Its pytest fixtures are in `fixtures`."""

from typing import TYPE_CHECKING, Any

from mendloop.testing.model_server import ScriptedModel
from mendloop.testing.script import Answer, Prompt

if TYPE_CHECKING:
    from mendloop.testing.throwaway import throwaway_harness

__all__ = ["Answer", "Prompt", "ScriptedModel", "throwaway_harness"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name != "throwaway_harness":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from mendloop.testing.throwaway import throwaway_harness

        return throwaway_harness
