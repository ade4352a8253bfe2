"""For tests of code that uses mendloop."""

from mendloop.testing.model_server import ScriptedModel
from mendloop.testing.script import Answer, Prompt

__all__ = ["Answer", "Prompt", "ScriptedModel"]
