"""The rules view. Readers keep a copy, and fetch it again only when its version has changed."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

from msgspec.structs import replace

from mendloop.domain import codec
from mendloop.domain.events import Event, RuleAdded, RuleRetired, RulesRead
from mendloop.domain.likeness import nearly_same
from mendloop.domain.rules import Rule, fingerprint
from mendloop.domain.search import Index
from mendloop.projections.access import Guarded, Views, ViewWriter
from mendloop.store.errors import ConflictError

_ADDED = "rules:added"
_RETIRED = "rules:retired"
_STATE = "rules:state"
_VERSION = "version"


def _readers_key(rule_id: str) -> str:
    return f"rules:readers:{rule_id}"


def fold(event: Event, body: bytes, view: ViewWriter) -> None:
    match event:
        case RuleAdded():
            view.set(_ADDED, event.rule.id, body)
            view.set(_STATE, _VERSION, event.id)
        case RuleRetired():
            view.set(_RETIRED, event.rule_id, body)
            view.set(_STATE, _VERSION, event.id)
        case RulesRead():
            for rule_id in event.rule_ids:
                view.rank(_readers_key(rule_id), event.session, event.position)


class Book:
    """Every rule at one moment, oldest first."""

    def __init__(self, rules: Iterable[Rule] = (), version: bytes | None = None) -> None:
        self.version = version
        self.by_id = {rule.id: rule for rule in sorted(rules, key=lambda r: (r.created_at, r.id))}
        self.live = [rule for rule in self.by_id.values() if rule.live]

    @cached_property
    def index(self) -> Index:
        return Index(self.by_id.values())

    @cached_property
    def scopes(self) -> dict[str, int]:
        return dict(sorted(Counter(rule.scope for rule in self.live).items()))

    def same_as(self, text: str) -> Rule | None:
        """The rule that says this already: a live one if there is one, else a retired one."""
        wanted = fingerprint(text)
        matches = [rule for rule in self.by_id.values() if fingerprint(rule.rule) == wanted]
        return max(matches, key=lambda rule: rule.live, default=None)

    def like(self, text: str) -> Rule | None:
        """The same, allowing for small differences in wording."""
        matches = [rule for rule in self.by_id.values() if nearly_same(rule.rule, text)]
        return max(
            [*filter(None, [self.same_as(text)]), *matches], key=lambda r: r.live, default=None
        )


class Shelf:
    """Holds the latest book that this process has read."""

    def __init__(self, views: Views) -> None:
        self._views = views
        self.book = Book()

    async def current(self) -> Book:
        (version,) = await self._views.read(("HGET", _STATE, _VERSION))
        return self.book if version == self.book.version else await self._fetch()

    async def for_step(self, step: Guarded) -> Book:
        """Any other change to the rules fails the step, so dedup and the cap hold fleet-wide."""
        (version,) = await step.get(_STATE, _VERSION)
        book = self.book if version == self.book.version else await self._fetch()
        if book.version != version:
            raise ConflictError
        return book

    async def _fetch(self) -> Book:
        version, added, retired = await self._views.read(
            ("HGET", _STATE, _VERSION), ("HVALS", _ADDED), ("HVALS", _RETIRED)
        )
        rules = {e.rule.id: e.rule for e in (codec.decode_as(RuleAdded, body) for body in added)}
        for event in (codec.decode_as(RuleRetired, body) for body in retired):
            rules[event.rule_id] = after_retirement(rules[event.rule_id], event)
        self.book = Book(rules.values(), version)
        return self.book


def after_retirement(rule: Rule, event: RuleRetired) -> Rule:
    return replace(rule, status="retired", retired_at=event.time, retired_reason=event.reason)


async def is_on_trial(step: Guarded, rule_id: str) -> bool:
    return await step.get(_RETIRED, rule_id) == [None]


async def reader_counts(views: Views, rule_ids: Sequence[str]) -> list[int]:
    """How many sessions have been shown each rule."""
    return await views.read(*(("ZCARD", _readers_key(rule_id)) for rule_id in rule_ids))
