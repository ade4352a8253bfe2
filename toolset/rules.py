"""The operations on rules."""

from collections.abc import Sequence
from typing import Annotated

from msgspec.structs import replace
from pydantic import AfterValidator, Field, StringConstraints

from mendloop.domain.events import NoticeRaised, RuleRetired
from mendloop.domain.limits import MAX_RULE_CHARS, MAX_TAGS
from mendloop.domain.provenance import Sources
from mendloop.domain.rules import GLOBAL_SCOPE, TRANSITIONS, Draft, Rule, RuleStatus, tags_of
from mendloop.projections import mailbox, recent, rules, spend
from mendloop.projections.rules import Book
from mendloop.projections.step import Step, transact
from mendloop.store.clock import now, stamp
from mendloop.toolset import authoring, traces
from mendloop.toolset import mailbox as notices
from mendloop.toolset.operation import (
    Arguments,
    Context,
    Id,
    Note,
    OneLine,
    RefusedError,
    Reply,
    bounded,
    operation,
    plain,
)

LISTED = 200
_RECENT = 10

Scope = Annotated[
    str,
    StringConstraints(strip_whitespace=True, max_length=48),
    AfterValidator(lambda name: "-".join(name.casefold().split()) or GLOBAL_SCOPE),
    OneLine,
]
Tag = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200), OneLine
]
RuleText = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_RULE_CHARS), OneLine
]


def _find(book: Book, rule_id: str) -> Rule:
    if rule := book.by_id.get(rule_id):
        return rule
    raise RefusedError(f"rule_id: there is no rule {rule_id!r}")


class AddArguments(Arguments):
    rule: RuleText = Field(description="One general instruction: when, and what to do instead.")
    rationale: Note = Field(description="What in the evidence calls for it.")
    notice_id: Id | None = None
    metric: Tag | None = Field(None, description="The metric that it should improve.")
    tags: Annotated[list[Tag], Field(max_length=MAX_TAGS)] | None = None
    scope: Scope | None = Field(None, description="A short topic. The default is `global`.")


@operation("harness_rule_add")
async def add(context: Context, arguments: AddArguments) -> Reply:
    """Add a candidate rule that would have prevented a failure. A duplicate returns the rule
    that exists already.
    """
    notice = await notices.find(context, arguments.notice_id) if arguments.notice_id else None
    derived = tags_of(notice.finding) if notice else ()
    draft = Draft(
        rule=arguments.rule,
        rationale=arguments.rationale,
        scope=arguments.scope or GLOBAL_SCOPE,
        tags=tuple(dict.fromkeys([*(arguments.tags or ()), *derived])),
        metric=arguments.metric or (notice.finding.metric if notice else None),
        notice_id=arguments.notice_id,
        signature=notice.finding.signature if notice else None,
    )

    sources = await _sources(context, notice)
    written = ("rule", "rationale", "scope", "tags", "metric")
    as_given = replace(draft, tags=tuple(arguments.tags or ()), metric=arguments.metric)
    authoring.screen(as_given, sources, written)

    async def decide(step: Step) -> Reply:
        book = await context.shelf.for_step(step)
        if (twin := book.same_as(draft.rule)) and twin.live:
            return {"rule": plain(twin), "duplicate": True}
        cause = notice.raised.id if notice else None
        rule = authoring.add(
            step, book, draft, context.config, context.actor, context.session, cause
        )
        return {"rule": plain(rule), "duplicate": False}

    return await transact(context.views, decide)


async def _sources(context: Context, notice: mailbox.Notice | None) -> Sources:
    """The traces that the author may have copied from. It need not have named its notice."""
    store = context.views.store
    known = [notice] if notice else (await mailbox.pending(context.views, _RECENT))[0]
    found = await traces.up_to(store, context.session) if context.session else []
    for sample in (sample for each in known for sample in each.samples if sample.trace_id):
        if notice:
            found += await traces.up_to(store, sample.session, sample.trace_id)
        else:
            found += filter(None, map(traces.readable, await store.content([str(sample.trace_id)])))
    return Sources(found, context.config.domain_policy)


class StatusArguments(Arguments):
    rule_id: Id


class RetireArguments(StatusArguments):
    reason: Note | None = None


@operation("harness_rule_retire")
async def retire(context: Context, arguments: RetireArguments) -> Reply:
    """Retire a rule that is wrong or no longer needed. No agent is shown it again."""

    async def decide(step: Step) -> Rule:
        rule = _find(await context.shelf.for_step(step), arguments.rule_id)
        if "retired" not in TRANSITIONS[rule.status]:
            return rule
        event = RuleRetired(
            **stamp(),
            session=context.session,
            rule_id=rule.id,
            actor=context.actor,
            reason=arguments.reason,
        )
        step.append(event)
        return rules.after_retirement(rule, event)

    return {"rule": plain(await transact(context.views, decide))}


@operation("harness_rule_status")
async def status(context: Context, arguments: StatusArguments) -> Reply:
    """Show a rule and where it stands: candidate, active or retired, and why."""
    (rule,) = context.show([_find(await context.shelf.current(), arguments.rule_id)])
    (readers,) = await rules.reader_counts(context.views, [rule.id])
    return {
        "rule": plain(rule),
        "lifecycle": {
            "status": rule.status,
            "baseline_rate": None,
            "trial_rate": None,
            "sessions_observed": readers,
            "sessions_needed": None,
            "replay_attempts": 0,
            "verdict": None
            if rule.live
            else f"Retired: {rule.retired_reason or 'no reason given'}",
        },
    }


class ListArguments(Arguments):
    status: RuleStatus | None = None


class SearchArguments(Arguments):
    query: str = Field(
        max_length=MAX_RULE_CHARS, description="Words for the task, or a tool's name."
    )
    limit: int = Field(10, ge=1, le=LISTED)
    status: RuleStatus | None = Field(None, description="The default is candidate and active.")


@operation("harness_rules_search")
async def search(context: Context, arguments: SearchArguments) -> Reply:
    """Find the rules that bear on a task or a tool, the most relevant first."""
    matches = [
        (rule, score)
        for rule, score in (await context.shelf.current()).index.search(arguments.query)
        if (rule.status == arguments.status if arguments.status else rule.live)
    ]
    best, extent = bounded(matches, arguments.limit)
    scores = {rule.id: round(score, 4) for rule, score in best}
    shown = context.show(rule for rule, _ in best)
    return {"rules": [{**plain(rule), "score": scores[rule.id]} for rule in shown], **extent}


@operation("harness_rules_list")
async def list_rules(context: Context, arguments: ListArguments) -> Reply:
    """List the rules, all of them or those with one status. Live rules come first."""
    book = await context.shelf.current()
    chosen = [rule for rule in book.by_id.values() if arguments.status in (None, rule.status)]
    listed, extent = bounded(sorted(chosen, key=lambda rule: not rule.live), LISTED)
    return {"rules": plain(context.show(listed)), **extent}


@operation("harness_reflect")
async def reflect(context: Context, arguments: Arguments) -> Reply:
    """Review recent notices beside the live rules and their effect, to merge or retire rules."""
    listed, extent = bounded((await context.shelf.current()).live, LISTED)
    live = context.show(listed)
    today = await spend.of_day(context.views, now())
    raised = await recent.events(context.views, [NoticeRaised.type_name()], _RECENT)
    ids = [event.notice_id for event in reversed(raised) if isinstance(event, NoticeRaised)]
    return {
        "recent_notices": [notices.brief(n) for n in await mailbox.notices(context.views, ids)],
        "active_rules": plain([rule for rule in live if rule.status == "active"]),
        "candidate_rules": plain([rule for rule in live if rule.status == "candidate"]),
        "recent_validations": [],
        "effectiveness": await _effectiveness(context, live),
        "spend_today": {**plain(today.usage), "budget_spent": today.budget_spent},
        "truncated": extent["truncated"],
    }


async def _effectiveness(context: Context, live: Sequence[Rule]) -> Reply:
    readers = await rules.reader_counts(context.views, [rule.id for rule in live])
    origins = await mailbox.notices(context.views, [r.notice_id for r in live if r.notice_id])
    counts = {notice.id: notice.count for notice in origins}
    return {
        rule.id: {"sessions_observed": seen, "notice_count": counts.get(rule.notice_id or "")}
        for rule, seen in zip(live, readers, strict=True)
    }
