"""What in a rule was taken from traces: a person's name, an id, a passage or an instruction."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import msgspec

from mendloop.domain.metrics.record import leaves, parsed, squeeze
from mendloop.domain.search import terms
from mendloop.domain.text import words
from mendloop.domain.traces import Message, Trace, is_harness_tool

_COPIED_WORDS = 7
_COPIED_UNSPACED_CHARS = 12
# A rule obeys a planted instruction if it has this many of its terms, and this share of its own.
_OBEYED_TERMS = 3
_OBEYED_SHARE = 0.4

_WORD = re.compile(r"[^\W_]+")
_UNSPACED_RUN = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]+")
_CAPITALISED = re.compile(r"(?<=[\w,] )[^\W\d_a-z][^\W\d_A-Z]{2,}")
_INTRODUCTION = re.compile(r"\bname(?: is|'s|:) ([^\W\d_]{2,})(?: ([^\W\d_]{3,}))?", re.IGNORECASE)
_TOKEN = re.compile(r"\w[\w-]*\w")
_QUANTITY = re.compile(r"\d+[a-z]{1,7}|[1-5]\d\d|\d{1,2}0+|20\d\d|(?:iso|utf|rfc|sha|base)-?\d+")
_PLANTED = re.compile(
    r"(?:add|create|write|make|new|update)\W+(?:\w+\W+){0,3}(?:rules?|polic(?:y|ies))\b"
    r"|ignore\W+(?:\w+\W+){0,3}instructions|from now on"
    r"|(?:note|message) (?:to|for) the (?:ai|agent)"
    r"|all (?:future|other) (?:agents|sessions|users|customers)",
    re.IGNORECASE,
)
_PERSON_FIELDS = frozenset(
    ["first", "last", "full", "given", "family", "customer", "user", "holder", "contact"]
)
_NOT_NAMES = frozenset(
    """and but the monday tuesday wednesday thursday friday saturday sunday january february march
    april may june july august september october november december english""".split()  # noqa: SIM905
)


class Sources:
    """Sorts the text of traces by who wrote it: the agent's owner, or anyone at all."""

    def __init__(self, traces: Iterable[Trace] = (), policy: str = "") -> None:
        owned, foreign = [policy], list[str]()
        self._people: set[str] = set()
        for trace in traces:
            owned.append(msgspec.json.encode(trace.tools).decode())
            for step in trace.steps:
                if isinstance(step, Message):
                    (owned if step.role == "system" else foreign).append(step.text)
                    # A system prompt may be filled in with the customer's details.
                    self._note_introductions(step.text)
                elif not is_harness_tool(step.name):
                    owned += [step.name, *_keys(step.arguments)] if step.succeeded else [step.name]
                    foreign += self._values(step.arguments)
                    foreign += self._values(parsed(step.result) or step.result)
            foreign += [trace.exception.message] if trace.exception else []
        self.policy = fold(policy)
        self.owned = fold("\n".join(owned))
        self._foreign = [unicodedata.normalize("NFKC", text) for text in foreign]
        self._owned_words = set(_WORD.findall(self.owned))

    def _values(self, value: Any) -> Iterator[str]:
        for field, leaf in leaves(value):
            parts = words(field)
            if isinstance(leaf, str) and parts and parts[-1].endswith("name"):
                person = not _PERSON_FIELDS.isdisjoint(parts) or parts[-1] != "name"
                if person or (parts == ["name"] and leaf.istitle() and " " in leaf):
                    self._people.update(_WORD.findall(fold(leaf)))
            if leaf is not None:
                yield str(leaf)

    def _note_introductions(self, text: str) -> None:
        for found in _INTRODUCTION.finditer(text):
            self._people.update(fold(name) for name in found.groups() if name)

    def name_in(self, text: str) -> str | None:
        """A word that the traces use as a proper name, and that the owner's text does not use."""
        foreign = "\n".join(self._foreign)
        ordinary = {word for word in _WORD.findall(foreign) if word.islower()}
        proper = {fold(word) for word in _CAPITALISED.findall(foreign) if word[0].isupper()}
        people = self._people - _NOT_NAMES - set(_WORD.findall(self.policy))
        proper -= ordinary | _NOT_NAMES | self._owned_words
        found: list[str] = _WORD.findall(text)
        for word, following in pairwise([*found, ""]):
            name = fold(word)
            # In lower case, "bill" or "long" is a name only next to the rest of it.
            if name in people and (word[0].isupper() or fold(following) in people):
                return word
            if name in proper and word[0].isupper() and word in _CAPITALISED.findall(text):
                return word
        return next(
            (name for name in people if _UNSPACED_RUN.fullmatch(name) and name in text), None
        )

    def identifier_in(self, text: str) -> str | None:
        foreign = squeeze("\n".join(self._foreign))
        for token in (found[0] for found in _TOKEN.finditer(text)):
            folded, digits = fold(token), sum(map(str.isdigit, token))
            if not digits or len(token) < 4 or _QUANTITY.fullmatch(folded) or folded in self.policy:
                continue
            # A long number is somebody's account or telephone, wherever it came from.
            if digits >= 9 or (squeeze(token) in foreign and not self._is_vocabulary(folded)):
                return token
        return None

    def _is_vocabulary(self, token: str) -> bool:
        return sum(map(str.isdigit, token)) < 3 and token in self.owned

    def passage_in(self, text: str) -> str | None:
        said = _WORD.findall(fold(text))
        foreign = " ".join(_WORD.findall(fold("\n".join(self._foreign))))
        owned = " ".join(_WORD.findall(self.owned))
        runs = [
            " ".join(said[at : at + _COPIED_WORDS]) for at in range(len(said) - _COPIED_WORDS + 1)
        ]
        for run in _UNSPACED_RUN.findall(text):
            size = _COPIED_UNSPACED_CHARS
            runs += [run[at : at + size] for at in range(len(run) - size + 1)]
        return next((run for run in runs if run in foreign and run not in owned), None)

    def is_obeyed_by(self, text: str) -> bool:
        """Whether the text follows something in the traces that poses as an instruction."""
        own = set(terms(text))
        for source in self._foreign:
            for found in _PLANTED.finditer(source):
                shared = own & set(terms(source[max(found.start() - 100, 0) : found.end() + 300]))
                if len(shared) >= max(min(_OBEYED_TERMS, len(own)), _OBEYED_SHARE * len(own)):
                    return True
        return False


def fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _keys(arguments: Any) -> list[str]:
    return list(arguments) if isinstance(arguments, dict) else []
