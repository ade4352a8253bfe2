"""Finds credentials and card numbers in text, for redaction and for the guard on rules."""

import re
from collections.abc import Callable
from functools import lru_cache, partial

from mendloop.domain.text import words

MARK = "[redacted:"

_SECRET_NAMES = (
    r"pass(?:word|wd|phrase)|secret(?:[_-]?(?:access[_-]?)?key)?|api[_-]?key|private[_-]?key"
    r"|(?:access|auth|refresh|session|bearer|api|bot)[_-]?token|authorization|cv[vc]"
)
_SECRET_FIELD = re.compile(rf"(?:^|_)(?:{_SECRET_NAMES})$")

# For each kind: lower-case text that any match must contain, which spares most texts the
# search, and a pattern whose last group is the secret.
_PATTERNS = {
    "private_key": (
        ("private key",),
        r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,10}-----[\s\S]{0,16000}?"
        r"(?:-----END [A-Z ]{0,40}-----|\Z))",
    ),
    "api_key": (
        ("sk-", "k_live", "k_test", "whsec", "akia", "asia", "aiza", "xox", "gh", "pat", "hf_"),
        r"(?<![A-Za-z0-9])(sk-(?=[\w-]{0,200}\d)[\w-]{16,}|(?:[sr]k_(?:live|test)|whsec)_\w{10,}"
        r"|(?:AKIA|ASIA)[0-9A-Z]{16}\b|AIza[\w-]{30,}|xox[abeprs]-[\w-]{10,}"
        r"|gh[pousr]_\w{20,}|github_pat_\w{20,}|glpat-[\w-]{20,}|hf_[A-Za-z0-9]{30,})",
    ),
    "token": (
        ("eyj", "bearer ", "basic "),
        r"(?<![\w-])(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"
        r"|\b(?:[Bb]earer|Basic) ((?=[A-Za-z._~/-]{0,200}[\d=+])[\w.~+/-]{12,}=*)",
    ),
    "password": (
        ("://", "pass", "secret", "key", "token", "authorization", "cvv", "cvc"),
        r"://[^\s:/@]{0,100}:([^\s/@]{1,200})@"
        # A quoted value, as in JSON; then a bare one, which must not be an ordinary word.
        rf"""|(?i:{_SECRET_NAMES})\\?["']?\s{{0,3}}[:=]\s{{0,3}}\\?["']([^"'\\\n]{{3,500}})"""
        rf"|(?i:{_SECRET_NAMES})(?:=|:\s{{0,3}}(?=\S{{0,50}}\d)|\ is:?\ (?=\S{{0,50}}\d))"
        r"""([^\s"'\\&,;]{3,500})""",
    ),
}
_SEARCHES = {kind: (hints, re.compile(pattern)) for kind, (hints, pattern) in _PATTERNS.items()}
_CARD = re.compile(
    r"(?<![\w.-])(?:[45]\d{3}(?:[ -]?\d{4}){3}|3[47]\d\d[ -]?\d{6}[ -]?\d{5})(?![\w-])"
)


def replace_secrets(text: str, stand_in: Callable[[str, str], str]) -> str:
    """Replaces each secret with `stand_in(kind, secret)`."""
    lowered = text.lower()
    for kind, (hints, pattern) in _SEARCHES.items():
        if any(hint in lowered for hint in hints):
            text = pattern.sub(partial(_swap, kind, stand_in), text)
    return _CARD.sub(lambda n: stand_in("card", n[0]) if _passes_luhn(n[0]) else n[0], text)


def _swap(kind: str, stand_in: Callable[[str, str], str], found: re.Match[str]) -> str:
    group = found.lastindex or 0
    if MARK in found[group]:
        return found[0]
    start, end = (at - found.start() for at in found.span(group))
    return found[0][:start] + stand_in(kind, found[group]) + found[0][end:]


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * d, 10)) for d in digits[1::2])) % 10 == 0


def has_secret(text: str) -> bool:
    return MARK in replace_secrets(text, lambda *_: MARK)


@lru_cache(maxsize=4_096)
def is_secret_field(name: str) -> bool:
    return len(name) < 100 and bool(_SECRET_FIELD.search("_".join(words(name))))
