"""Rules: their shape, their lifecycle, and what makes two of them the same."""

import re
import unicodedata
from datetime import datetime
from typing import Literal

from msgspec import Struct

from mendloop.domain.findings import Finding

GLOBAL_SCOPE = "global"

RuleStatus = Literal["candidate", "active", "retired"]

# The whole lifecycle. A rule is born a candidate, and nothing that an agent or the repair
# worker can do makes it active.
TRANSITIONS: dict[RuleStatus, frozenset[RuleStatus]] = {
    "candidate": frozenset({"active", "retired"}),
    "active": frozenset({"retired"}),
    "retired": frozenset(),
}


class Draft(Struct, frozen=True, kw_only=True):
    """A rule as its author proposes it."""

    rule: str
    rationale: str
    scope: str = GLOBAL_SCOPE
    tags: tuple[str, ...] = ()
    metric: str | None = None
    notice_id: str | None = None
    signature: str | None = None


class Rule(Draft, frozen=True, kw_only=True):
    id: str
    author: str
    created_at: datetime
    status: RuleStatus = "candidate"
    retired_at: datetime | None = None
    retired_reason: str | None = None

    @property
    def live(self) -> bool:
        return self.status != "retired"


_DECORATION = re.compile(r"""[\s`'"*_,;:()]+|[.!?\u3002]+(?=\s|$)""")


def fingerprint(text: str) -> str:
    """The text less its case, spacing, quoting and sentence marks. `<` and `5.0` still count."""
    return " ".join(_DECORATION.sub(" ", unicodedata.normalize("NFKC", text).casefold()).split())


def tags_of(finding: Finding) -> tuple[str, ...]:
    named = (finding.signature, finding.condition.value, finding.metric, finding.tool)
    return tuple(tag for tag in named if tag)
