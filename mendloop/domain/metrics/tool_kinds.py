"""What a tool does to the world, as declared by the user or as its name suggests."""

from dataclasses import dataclass
from enum import Enum, auto
from fnmatch import fnmatchcase
from functools import lru_cache

from mendloop.domain.text import words
from mendloop.domain.traces import ToolSpec


class Kind(Enum):
    READS = auto()
    # Doing it twice does it twice.
    ACTS = auto()
    # Doing it twice is wasteful, and leaves the same state.
    SETS = auto()
    UNDOES = auto()
    UNKNOWN = auto()


CHANGING = (Kind.ACTS, Kind.SETS, Kind.UNDOES)


_VERBS = {
    verb: kind
    for kind, verbs in {
        Kind.READS: """
            analyze browse calc calculate check compare compute convert count describe estimate
            fetch find get grep health inspect is has list load look lookup monitor peek ping poll
            preview query quote read reason retrieve scan search show sleep status summarize think
            track translate validate verify view wait watch""",
        Kind.ACTS: """
            add append bill book buy capture charge create credit debit deploy deposit dispatch
            email escalate exchange grant insert invite issue launch make notify order pay payout
            place post provision publish purchase refund register reimburse renew reserve schedule
            sell send ship submit subscribe topup trade transfer trigger upload wire withdraw""",
        Kind.SETS: """
            activate apply approve assign change configure edit enable mark modify move patch put
            rename replace resume save select set store switch update upsert write""",
        Kind.UNDOES: """
            cancel clear close deactivate delete disable drop remove reset revert revoke rollback
            suspend undo unsubscribe void""",
    }.items()
    for verb in verbs.split()
}
# `order_status` and `refund_policy` open with a noun, not a verb.
_LOOKUP_NOUNS = frozenset(
    ["status", "details", "info", "history", "lookup", "search", "policy", "get", "list", "check"]
)
_ALSO_NOUNS = frozenset(
    """bill book charge credit deposit email exchange issue order payout post purchase refund
    schedule store trade transfer""".split()  # noqa: SIM905
)


@dataclass(frozen=True, slots=True)
class Declared:
    """Shell-style patterns for tool names. They outrank every guess."""

    read_only: tuple[str, ...] = ()
    side_effect: tuple[str, ...] = ()

    def kind_of(self, name: str, spec: ToolSpec | None = None) -> Kind:
        if any(fnmatchcase(name, pattern) for pattern in self.side_effect):
            return Kind.ACTS
        if any(fnmatchcase(name, pattern) for pattern in self.read_only):
            return Kind.READS
        guess = _guess(name)
        if spec is None or spec.read_only is None:
            return guess
        if spec.read_only:
            return Kind.READS
        return Kind.ACTS if guess in (Kind.READS, Kind.UNKNOWN) else guess


@lru_cache(maxsize=4_096)
def _guess(name: str) -> Kind:
    parts = words(name.rpartition("__")[2])
    if {"human", "handoff"} & set(parts):
        # A hand-off moves the conversation, and nothing in the world.
        return Kind.UNKNOWN
    verbs = [word for word in parts if word in _VERBS]
    if not verbs:
        return Kind.READS if parts and parts[-1] in _LOOKUP_NOUNS else Kind.UNKNOWN
    if verbs[0] in _ALSO_NOUNS:
        if parts[-1] in _LOOKUP_NOUNS:
            return Kind.READS
        if len(verbs) > 1 and verbs[-1] == parts[-1]:
            return _VERBS[verbs[-1]]
    return _VERBS[verbs[0]]


def reverses(name: str) -> bool:
    """Whether the tool takes something back, after which doing it again is a fresh start."""
    return _guess(name) is Kind.UNDOES or "refund" in words(name)


def subject_of(name: str) -> set[str]:
    """The words of a tool's name that say what it is about."""
    return {
        word.removesuffix("s")
        for word in words(name.rpartition("__")[2])
        if len(word) > 2 and (word in _ALSO_NOUNS or word not in _VERBS)
    }
