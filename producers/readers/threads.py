"""Finds the earlier trace that a trace carries on.

Where only the model's client is instrumented, and in a log of requests, each call is a trace of its
own. Its prompt shows whether it continues a turn, or a conversation that names no session.
"""

from collections.abc import Iterator
from typing import Protocol

from msgspec import Struct

from mendloop.domain.ids import digest
from mendloop.domain.limits import MAX_ID_CHARS
from mendloop.producers.readers.dialects import Said
from mendloop.producers.readers.fields import canonical, mapping, word
from mendloop.producers.readers.runs import Inference, Run, last_ask
from mendloop.producers.readers.spans import session_of

# How many conversations that are alike so far are told apart.
_MAX_ALIKE = 50


class Place(Struct, frozen=True, array_like=True):
    session: str
    # The first trace of the turn.
    turn: str
    # Nothing earlier records the history in its first prompt.
    with_history: bool = False


class Clues(Protocol):
    def get(self, key: str, /) -> list[Place] | None: ...

    def __setitem__(self, key: str, places: list[Place], /) -> None: ...


def place(run: Run, clues: Clues) -> Place:
    """Traces must be placed in the order of their starts."""
    trace, named = run.spans[0].trace, session_of(run.spans)
    if len(named) > MAX_ID_CHARS:
        named = f"s-{digest(named)}"

    def earlier(key: str) -> Place | None:
        places = clues.get(key) or []
        return places[-1] if places and named in ("", places[-1].session) else None

    found = next(filter(None, map(earlier, _turn_wanted(run))), None)
    if found is None:
        before = None
        for key in _conversation_wanted(run):
            if before := earlier(key):
                if key.startswith("all:"):
                    clues[key] = (clues.get(key) or [])[:-1]
                break
        session = named or (before.session if before else f"s-{digest(trace, size=8)}")
        found = Place(session, trace, run.spans[0].is_request and before is None)
    for key in _offered(run):
        alike = (clues.get(key) or []) if key.startswith("all:") else []
        clues[key] = [*alike[1 - _MAX_ALIKE :], found]
    return found


def may_go_on(run: Run) -> bool:
    """Whether the last model call asked for tools, and a later trace may hold what followed."""
    if not run.own_inferences:
        return False
    last = run.own_inferences[-1]
    if not last.reply or not last.reply[-1].calls:
        return False
    return last.lineage.root is last.span or all(e.at < last.at for e in run.executions)


def _turn_wanted(run: Run) -> Iterator[str]:
    if not run.own_inferences:
        for execution in run.executions[:1]:
            yield f"call:{execution.call_id or _called(execution.span.name, execution.arguments)}"
        return
    opening = run.own_inferences[0]
    if len(run.spans) == 1:
        yield _attempt(opening)
    if opening.is_under_way:
        for said in reversed(opening.prompt[opening.asked_at :]):
            names = [said.call_id, *(c.id or _called(c.name, c.arguments) for c in said.calls)]
            for name in filter(None, names):
                # Short ids such as `call_1` recur in other conversations.
                yield f"call:{digest(opening.ask, name) if opening.ask else name}"


def _conversation_wanted(run: Run) -> Iterator[str]:
    for opening in run.own_inferences[:1]:
        if previous := word(mapping(opening.span.input).get("previous_response_id")):
            yield f"response:{previous}"
        yield from _conversation(opening.prompt[: opening.asked_at])


def _offered(run: Run) -> Iterator[str]:
    for last in run.own_inferences[-1:]:
        if last.span.error and len(run.spans) == 1:
            yield _attempt(last)
        if response := word(mapping(last.span.output).get("id")):
            yield f"response:{response}"
        yield from _conversation([*last.prompt, *last.reply])
        calls = [call for said in last.reply for call in said.calls] if may_go_on(run) else []
        for call in calls:
            for name in filter(None, (call.id, _called(call.name, call.arguments))):
                yield from (f"call:{name}", f"call:{digest(last.ask, name)}")


def _conversation(messages: list[Said]) -> Iterator[str]:
    """By all that was said, or else by the last exchange, for a host that trims the history."""
    spoken = [s for s in messages if s.role in ("user", "assistant") and s.text and not s.calls]
    if spoken and spoken[-1].role == "assistant" and (asked := last_ask(spoken)) >= 0:
        yield f"all:{digest(*(said.text.strip() for said in spoken))}"
        yield f"last:{digest(spoken[asked].text.strip(), spoken[-1].text.strip())}"


def _attempt(inference: Inference) -> str:
    """A client sends a request that failed again, unchanged."""
    return f"attempt:{digest(*(said.text for said in inference.prompt))}"


def _called(name: str, arguments: object) -> str:
    return digest(name, canonical(arguments))
