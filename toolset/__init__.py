"""The operations that agents and operators call, and their delivery."""

from mendloop.toolset.dispatch import Toolset

__all__ = ["Toolset"]
