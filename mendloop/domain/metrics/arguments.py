"""Findings about a call's arguments: they break the schema, or name something never mentioned."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

import msgspec
from jsonschema import Draft202012Validator, ValidationError
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from referencing import Registry

from mendloop.domain.findings import ARGUMENT_VALIDITY, Condition, Finding
from mendloop.domain.metrics.record import Call, Past, TurnRecord, leaves, squeeze
from mendloop.domain.metrics.tool_errors import error_kind
from mendloop.domain.secrets import MARK
from mendloop.domain.text import safe_parameter, words

_MAX_NAMED = 5
_MAX_IDENTIFIERS = 200

_IDENTIFYING = frozenset(["id", "ids", "uuid", "sku", "email", "number", "ref", "reference"])
# The agent is meant to make these up.
_SELF_MADE = frozenset(["idempotency", "nonce", "request", "correlation", "trace", "dedup"])
_IDENTIFIER = re.compile(r"(?=.*[\d@])\S{4,128}")
_IDENTIFIER_ANYWHERE = re.compile(r"#?[A-Za-z_]{1,24}[-_#]?\d{5,}")


def check(turn: TurnRecord, past: Past) -> Iterator[Finding]:
    records = (*past.closed, *past.turns, turn)
    # With part of the session unseen, an identifier's absence shows nothing.
    all_seen = (
        past.whole
        and not any(record.trace.cut or record.trace.opaque for record in records)
        and any(record.request for record in records)
    )
    for entry in turn.calls:
        if finding := _broken_schema(entry, turn) or (all_seen and _invented(entry, turn, past)):
            yield finding


def _broken_schema(entry: Call, turn: TurnRecord) -> Finding | None:
    call, spec = entry.call, turn.tools.get(entry.call.name)
    detail, named = None, []
    if turn.tools and spec is None:
        detail = "unknown_tool" if call.failed else None
    elif not isinstance(call.arguments, dict):
        # A free-text tool has no schema, and takes a string.
        expects_object = spec.parameters if spec else str(call.arguments).lstrip().startswith("{")
        detail = "not_an_object" if expects_object and not turn.trace.cut else None
    elif spec and spec.parameters:
        errors = _violations(spec.parameters, call.arguments)
        # Cutting changes values, and removes keys only where there are hundreds.
        errors = [e for e in errors if not turn.trace.cut or e.validator == "required"]
        if errors := [e for e in errors if not _is_redacted(e.instance)]:
            detail = _DETAILS.get(str(errors[0].validator), "out_of_range")
            named = _at_fault(errors, spec.parameters, call.arguments)
    if detail is None:
        return None
    tool = turn.name_of(call)
    return Finding(
        Condition.SCHEMA, ARGUMENT_VALIDITY, tool, entry.step, True, detail, tuple(named)
    )


def _is_redacted(value: object) -> bool:
    return isinstance(value, str) and MARK in value


_DETAILS = {
    "required": "missing",
    "type": "wrong_type",
    "anyOf": "wrong_type",
    "oneOf": "wrong_type",
    "enum": "not_a_choice",
    "const": "not_a_choice",
    "pattern": "wrong_format",
    "additionalProperties": "undeclared",
    "unevaluatedProperties": "undeclared",
}


def _violations(schema: dict[str, Any], arguments: dict[str, Any]) -> list[ValidationError]:
    # Models send null for an optional argument that they mean to leave out.
    required = schema.get("required")
    kept = required if isinstance(required, list) else []
    given = {name: value for name, value in arguments.items() if value is not None or name in kept}
    try:
        return list(islice(_validator(msgspec.json.encode(schema)).iter_errors(given), 20))
    except Exception:
        # A schema that is itself broken, or that refers to another document, is no evidence.
        return []


@lru_cache(maxsize=512)
def _validator(encoded: bytes) -> Validator:
    schema = msgspec.json.decode(encoded)
    # An empty registry, since the default one fetches a remote `$ref`.
    return validator_for(schema, Draft202012Validator)(schema, registry=Registry())


def _at_fault(
    errors: list[ValidationError], schema: dict[str, Any], arguments: dict[str, Any]
) -> list[str]:
    """Only names that the schema declares: the others are the model's own text."""
    declared = [*schema.get("properties", ()), *schema.get("required", ())]
    names: list[Any] = []
    for error in errors:
        if error.absolute_path:
            names.append(error.absolute_path[0])
        elif error.validator == "required":
            names += [name for name in schema.get("required", ()) if name not in arguments]
    return [n for n in dict.fromkeys(names) if n in declared and safe_parameter(n)][:_MAX_NAMED]


def _invented(entry: Call, turn: TurnRecord, past: Past) -> Finding | None:
    call = entry.call
    if not isinstance(call.arguments, dict):
        return None
    unseen = [
        name
        for name, value in islice(_identifiers(call.arguments), _MAX_IDENTIFIERS)
        if not _appears(value, entry, turn, past)
    ]
    if not unseen:
        return None
    # The host may have left its system prompt out of the trace, so only the tool's own "not
    # found" makes this certain.
    hard = call.failed and error_kind(call.result) == "not_found"
    named = tuple(name for name in dict.fromkeys(unseen) if safe_parameter(name))[:_MAX_NAMED]
    tool = turn.name_of(call)
    return Finding(Condition.IDENTIFIER, ARGUMENT_VALIDITY, tool, entry.step, hard, None, named)


def _identifiers(arguments: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each identifier, with the top-level parameter that holds it."""
    for parameter, argument in arguments.items():
        for field, value in leaves(argument, parameter):
            parts = words(field)
            if type(value) not in (str, int) or _is_redacted(value) or _SELF_MADE & set(parts):
                continue
            named_so = bool(parts) and parts[-1] in _IDENTIFYING
            if (_IDENTIFIER if named_so else _IDENTIFIER_ANYWHERE).fullmatch(str(value)):
                yield parameter, str(value)


def _appears(value: str, entry: Call, turn: TurnRecord, past: Past) -> bool:
    texts = [
        *turn.given[: entry.step - 1],
        *(record.all_given for record in (*past.turns, *past.closed)),
    ]
    forms = {squeeze(value)}
    # A customer says "order 5551234" for `#W5551234`, and leaves the country code off a number.
    # A card's last four digits are too few to name it.
    if "@" not in value and len(digits := re.sub(r"\D", "", value)) >= 6:
        forms.add(digits[-10:])
    if any(form in text for form in forms for text in texts):
        return True
    spec = turn.tools.get(entry.call.name)
    return spec is not None and squeeze(value) in squeeze(msgspec.json.encode(spec).decode())
