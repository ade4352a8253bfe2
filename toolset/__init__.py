"""The operations that agents and operators call, and their delivery."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mendloop.toolset.dispatch import Toolset
else:
    # The companion has to prepare the interpreter before the heavy imports begin.
    def __getattr__(name: str) -> Any:
        if name == "Toolset":
            return import_module(f"{__name__}.dispatch").Toolset
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = ["Toolset"]
