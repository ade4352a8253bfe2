"""Which rules a reader may see: approval, the holdout, its trial arms, or a replay's arm."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from mendloop.config import HarnessConfig
from mendloop.domain import arms
from mendloop.domain.arms import Exposure
from mendloop.domain.ids import session_digest
from mendloop.domain.rules import Rule
from mendloop.producers.producer import Producer
from mendloop.producers.rehearsals import Rehearsal
from mendloop.projections.rules import Book

WITHHELD = "[withheld from this session]"


@dataclass(frozen=True, slots=True)
class Sight:
    book: Book
    config: HarnessConfig
    producer: Producer
    session: str | None
    rehearsal: Rehearsal | None
    operator: bool

    def offered(self, rules: Iterable[Rule]) -> list[Rule]:
        """What a read chooses from. It is the same in both arms, so that entry is too."""
        return [rule for rule in rules if self.operator or is_released(rule, self.config)]

    @property
    def scopes(self) -> list[str]:
        return sorted({rule.scope for rule in self.offered(self.book.live)})

    def show(self, chosen: Iterable[Rule]) -> list[Rule]:
        """All rule text leaves through here, which puts the read on record."""
        offered = self.offered(chosen)
        shown = [rule for rule in offered if self.sees(rule)]
        if self.rehearsal:
            self.rehearsal.looked_for.update(rule.id for rule in offered)
        elif self.session is not None:
            ids = [rule.id for rule in shown if rule.live]
            self.producer.rules_read(self.session, ids, self._exposures(self.session, offered))
        elif not self.operator:
            self.producer.read_without_session()
        return shown

    def sees(self, rule: Rule) -> bool:
        if self.operator or not is_released(rule, self.config):
            return self.operator
        if self.rehearsal:
            return rule.status != "candidate" or rule.id in self.rehearsal.candidates
        if self.session is None:
            return True
        if self._is_held_out(self.session):
            return False
        return (
            rule.status != "candidate"
            or self._is_exempt(rule, self.session)
            or arms.arm_in(rule.trial_key, self.session) == "shown"
        )

    def veil(self, value: Any) -> Any:
        """Other sessions' traces hold the rules that they read."""
        texts = [rule.rule for rule in self.book.live if not self.sees(rule)]
        return _without(texts, value) if texts else value

    def _exposures(self, session: str, offered: list[Rule]) -> list[Exposure]:
        share, exposures = self.config.holdout_share, []
        if share and any(rule.live for rule in offered):
            exposures.append(arms.holdout_arm(share, session))
        if not self._is_held_out(session):
            tried = [r.trial_key for r in offered if r.on_trial and not self._is_exempt(r, session)]
            exposures += [Exposure(trial, arms.arm_in(trial, session)) for trial in tried]
        return exposures

    def _is_held_out(self, session: str) -> bool:
        share = self.config.holdout_share
        return bool(share) and arms.holdout_arm(share, session).arm == "control"

    def _is_exempt(self, rule: Rule, session: str) -> bool:
        return session_digest(session) in self.book.exempt.get(rule.id, ())


def is_released(rule: Rule, config: HarnessConfig) -> bool:
    """Either the rule's writer or its reader can insist on approval."""
    if rule.approved_by or rule.status == "active":
        return True
    return rule.trial is not None and not config.require_approval


def _without(texts: list[str], value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without(texts, child) for name, child in value.items()}
    if isinstance(value, list):
        return [_without(texts, child) for child in value]
    for text in texts if isinstance(value, str) else ():
        value = value.replace(text, WITHHELD)
    return value
