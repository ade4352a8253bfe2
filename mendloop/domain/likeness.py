"""Whether two rules say the same thing in slightly different words."""

import re
from dataclasses import dataclass
from functools import lru_cache

from mendloop.domain.search import terms

_SAME_SHARE = 0.8
# Swapping one word usually changes the subject, so that takes more agreement than adding one.
_SAME_SHARE_WITH_SWAPS = 0.92

_SYNONYMS = [
    (re.compile(rf"\b(?:{pattern})\b"), word)
    for pattern, word in {
        r"never|(?:do|must|should) ?n[o'\u2019]t|avoid": "not",
        r"verif\w+|confirm\w*|validat\w+|make sure|ensur\w+|double-check\w*": "check",
        r"twice|two times|a second time|more than once": "again",
        r"prior to": "before",
        r"customers?|clients?": "user",
        r"invok\w+": "call",
        r"always|please|must|should|you|your|ever|first|that|this|any|be|are|sure|remember": "",
    }.items()
]
# A difference in any of these is a difference in meaning, however small.
_PIVOT = re.compile(
    r"`[^`]+`|\w+_\w+|\d+(?:[.,]\d+)*|[<>]=?|\b(?:not|no|only|unless|except|without|above|below"
    r"|over|under|more|less)\b"
)
_ORDER = re.compile(r"\b(before|after)\b([^,.;]*)")


@dataclass(frozen=True, slots=True)
class _Gist:
    terms: frozenset[str]
    pivots: frozenset[str]


@lru_cache(maxsize=20_000)
def _gist(text: str) -> _Gist:
    plain = text.casefold()
    for pattern, word in _SYNONYMS:
        plain = pattern.sub(word, plain)
    pivots = {pivot.strip("`") for pivot in _PIVOT.findall(plain)}
    pivots |= {f"{word} {next(terms(rest), '')}" for word, rest in _ORDER.findall(plain)}
    return _Gist(frozenset(terms(plain)), frozenset(pivots))


def nearly_same(one: str, other: str) -> bool:
    a, b = _gist(one), _gist(other)
    if a.pivots != b.pivots or not (a.terms and b.terms):
        return False
    swapped = a.terms - b.terms and b.terms - a.terms
    share = len(a.terms & b.terms) / len(a.terms | b.terms)
    return share >= (_SAME_SHARE_WITH_SWAPS if swapped else _SAME_SHARE)
