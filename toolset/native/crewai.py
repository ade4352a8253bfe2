"""An operation as a CrewAI tool."""

import copy
import json
from contextlib import suppress
from typing import Any

from crewai.tools import BaseTool
from pydantic import BaseModel, ConfigDict, create_model

from mendloop.toolset.envelopes import as_json
from mendloop.toolset.native.calls import Dispatch

Json = dict[str, Any]


def make_tool(spec: Json, dispatch: Dispatch) -> BaseTool:
    name, schema = spec["name"], spec["input_schema"]
    free_form = [key for key, field in schema["properties"].items() if not _has_type(field)]

    def decoded(arguments: Json) -> Json:
        for key in free_form:
            if isinstance(text := arguments.get(key), str) and text.startswith(("{", "[")):
                with suppress(ValueError, RecursionError):
                    arguments[key] = json.loads(text)
        return arguments

    class HarnessTool(BaseTool):
        def _run(self, /, **arguments: Any) -> str:
            return as_json(dispatch.sync(name, decoded(arguments)))

        async def _arun(self, /, **arguments: Any) -> str:
            return as_json(await dispatch(name, decoded(arguments)))

    return HarnessTool(
        name=name,
        description=spec["description"],
        args_schema=_arguments(name, _strict(schema)),
        # Rules change between calls, and differ between sessions.
        cache_function=_never,
    )


def _never(arguments: Any = None, result: Any = None) -> bool:
    return False


def _has_type(field: Json) -> bool:
    return not field.keys().isdisjoint(("type", "anyOf", "enum", "$ref"))


def _strict(schema: Json) -> Json:
    """CrewAI makes every argument required, so null has to stand for one that is left out."""
    properties = {}
    for key, given in schema["properties"].items():
        field = {name: value for name, value in given.items() if name != "default"}
        words = field.pop("description", "")
        if not _has_type(field):
            field, words = {"type": "string"}, f"{words} Write an object or a list as JSON."
        choices = field.get("anyOf", [field])
        if key not in schema.get("required", ()) and {"type": "null"} not in choices:
            field = {"anyOf": [*choices, {"type": "null"}]}
        properties[key] = {**field, "description": words.strip()} if words else field
    return {**schema, "properties": properties}


def _arguments(name: str, schema: Json) -> type[BaseModel]:
    """It shows the schema and accepts anything, since CrewAI raises on what a model refuses."""

    class Unchecked(BaseModel):
        model_config = ConfigDict(extra="allow")

        @classmethod
        def model_json_schema(cls, *args: Any, **kwargs: Any) -> Json:
            return copy.deepcopy(schema)

    fields: Json = dict.fromkeys(schema["properties"], (Any, None))
    return create_model(name, __base__=Unchecked, **fields)
