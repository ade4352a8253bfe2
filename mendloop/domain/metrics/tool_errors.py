"""Whether a tool's result is an error, and what kind of error it is."""

import re
from typing import Any

from mendloop.domain.metrics.record import parsed

_ERROR_OPENING = re.compile(
    r"""[\s\[<(*]*(?:
        (?:[\w.]*(?:error|exception))\b
            (?!\s+(?:rates?|counts?|logs?|budgets?|handling|reports?|codes|messages|tracking)\b)
            (?![-_]\w)(?<!\bterror)
      | traceback\ \(most\ recent | an\ error\ occurred | failed\ to\b | (?:failed|failure|fatal):
      | http(?:/[\d.]+)?\ [45]\d\d\b
      | [45]\d\d\ (?:bad|not\ found|internal|service|gateway|too\ many
            |forbidden|unauthori|server|client)
      | (?:request|connection|operation)\ (?:timed\ out|refused|failed)
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_NO_ERROR = re.compile(r"\W*errors?\W+(?:none|null|false|0)\W*$", re.IGNORECASE)


def looks_failed(result: str) -> bool:
    """For a result that came with no flag."""
    value = parsed(result)
    if value is not None:
        return isinstance(value, dict) and _reports_failure(value)
    return bool(_ERROR_OPENING.match(result[:200])) and not _NO_ERROR.match(result[:200])


def _reports_failure(result: dict[str, Any]) -> bool:
    flags = (result.get("ok"), result.get("success"))
    if any(isinstance(flag, bool) for flag in flags):
        return any(flag is False for flag in flags)
    code = result.get("status_code", result.get("statusCode"))
    return (
        (bool(result.get("error")) and not isinstance(result["error"], float))
        or result.get("isError") is True
        or result.get("status") == "error"
        or (isinstance(code, int) and 400 <= code < 600)
    )


def _status(codes: str) -> str:
    """An HTTP status where it is called one or opens the text, so that a price of 503 is not."""
    return (
        rf"(?:^\W*(?:\w*error\W*)?|(?:http|status|code|returned|responded with|got)[\W_]*)"
        rf"(?:{codes})\b(?![.,]\d)|\((?:{codes})\)"
    )


# The first that matches names the error.
_KINDS = {
    kind: re.compile(pattern, re.IGNORECASE)
    for kind, pattern in {
        "rate_limit": rf"rate.?limit|too many requests|throttl|{_status('429')}",
        "timeout": rf"timed?.?out|deadline.?exceeded|{_status('408|504')}",
        "server_error": (
            r"internal (?:server )?error|server.?error|bad gateway|overloaded|upstream|\b5xx\b"
            r"|(?:service|server|backend|temporarily).?(?:is )?(?:unavailable|down)|try again later"
            r"|connection.?(?:error|refused|reset|aborted|closed)|econn|network (?:error|is)|"
            + _status(r"5\d\d")
        ),
        "denied": rf"unauthori|forbidden|permission|access denied|{_status('401|403')}",
        "not_found": rf"not.?found|no such|does(?: not|n't) exist|unknown \w+|{_status('404')}",
        "mismatch": r"add up|mismatch|(?:not|n't|should|must) (?:match|equal)|inconsistent",
        "insufficient": r"insufficient|not enough|exceed|too (?:low|high|large)|over the limit",
        "unavailable": r"(?:not |un|no longer )available|sold out|out of stock",
        "not_allowed": (
            r"can(?:not|'t| only)|not (?:allowed|permitted|eligible|supported)|already|conflict|"
            + _status("409")
        ),
        "invalid": rf"invalid|required|missing|must|should|expected|malformed|{_status('400|422')}",
    }.items()
}

TRANSIENT = frozenset({"rate_limit", "timeout", "server_error"})


def error_kind(result: str | None) -> str | None:
    """One of our own words for the error, so that its text need not be kept."""
    text = (result or "")[:2_000]
    return next((kind for kind, pattern in _KINDS.items() if pattern.search(text)), None)
