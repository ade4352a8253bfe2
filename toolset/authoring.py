"""The one path by which a rule is added, whoever wrote it."""

from msgspec.structs import asdict

from mendloop.config import HarnessConfig
from mendloop.domain.events import RuleAdded
from mendloop.domain.rules import Draft, Rule
from mendloop.projections.rules import Book
from mendloop.projections.step import Step
from mendloop.store import clock
from mendloop.toolset.operation import RefusedError


def add(
    step: Step,
    book: Book,
    draft: Draft,
    config: HarnessConfig,
    author: str,
    session: str | None,
    cause: str | None,
) -> Rule:
    """`book` must have been read for this step, and the draft found to be no duplicate in it."""
    if len(book.live) >= config.max_active_rules:
        raise RefusedError(
            f"the cap of {config.max_active_rules} live rules is reached (max_active_rules, "
            "candidates included): retire one first"
        )
    made = clock.stamp()
    rule = Rule(**asdict(draft), id=clock.new_id("r"), author=author, created_at=made["time"])
    step.append(RuleAdded(**made, session=session, cause=cause, rule=rule))
    return rule
