"""The one path by which a rule is added, whoever wrote it."""

from collections.abc import Sequence

from msgspec.structs import asdict

from mendloop.config import HarnessConfig
from mendloop.domain import guard
from mendloop.domain.events import RuleAdded
from mendloop.domain.provenance import Sources
from mendloop.domain.rules import Draft, Rule
from mendloop.projections.rules import Book
from mendloop.projections.step import Step
from mendloop.store import clock
from mendloop.toolset.operation import RefusedError


def screen(draft: Draft, sources: Sources, written: Sequence[str]) -> None:
    """`written` names the fields that the author wrote, as opposed to those that we derived."""
    if why := guard.objection(draft, sources, written):
        raise RefusedError(why)


def check_room(book: Book, config: HarnessConfig) -> None:
    if len(book.live) >= config.max_active_rules:
        raise RefusedError(
            f"the cap of {config.max_active_rules} live rules is reached (max_active_rules, "
            "candidates included): retire one first"
        )


def add(
    step: Step,
    book: Book,
    draft: Draft,
    config: HarnessConfig,
    author: str,
    session: str | None,
    cause: str | None,
) -> Rule:
    """The draft must have been screened, and `book` read for this step."""
    if (twin := book.like(draft.rule)) and twin.live:
        raise RefusedError(
            f"rule: it is nearly the same as {twin.id}; use that one, or say what is different"
        )
    check_room(book, config)
    made = clock.stamp()
    rule = Rule(**asdict(draft), id=clock.new_id("r"), author=author, created_at=made["time"])
    step.append(RuleAdded(**made, session=session, cause=cause, rule=rule))
    return rule
