"""The one mapping between events and the JSON that is stored."""

from typing import TypeVar, get_args

import msgspec

from mendloop.domain.events import SCHEMA_VERSION, Event, Inbound, Journaled

E = TypeVar("E", bound=Event)

JOURNAL_TYPES: tuple[str, ...] = tuple(kind.type_name() for kind in get_args(Journaled))


class UndecodableError(ValueError):
    """The bytes are not an event. The message never quotes them."""


class NewerFormatError(Exception):
    """The data was written by a later version of mendloop, and must be left as it is."""


class _Versioned(msgspec.Struct):
    v: int = SCHEMA_VERSION


_encoder = msgspec.json.Encoder()
_events: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Inbound | Journaled)
_versions = msgspec.json.Decoder(_Versioned)


def encode(value: msgspec.Struct) -> bytes:
    return _encoder.encode(value)


def decode(body: bytes) -> Event:
    try:
        event = _events.decode(body)
    except (ValueError, RecursionError) as error:
        _refuse_newer(_version_of(body))
        shape = "not an event" if isinstance(error, msgspec.ValidationError) else "not JSON"
        raise UndecodableError(f"the body is {shape}") from error
    _refuse_newer(event.v)
    return event


def decode_as(kind: type[E], body: bytes) -> E:
    event = decode(body)
    if not isinstance(event, kind):
        raise UndecodableError(f"a {event.type_name()} event does not belong here")
    return event


def _version_of(body: bytes) -> int:
    try:
        return _versions.decode(body).v
    except (ValueError, RecursionError):
        return SCHEMA_VERSION


def _refuse_newer(version: int) -> None:
    if version > SCHEMA_VERSION:
        raise NewerFormatError(
            f"an event has schema version {version}, and this mendloop reads up to "
            f"{SCHEMA_VERSION}: upgrade mendloop"
        )
