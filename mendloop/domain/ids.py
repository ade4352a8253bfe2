"""Ids that are derived from what they name, so that every process arrives at the same one."""

from functools import lru_cache
from hashlib import sha256


def digest(*parts: str | bytes, size: int = 10) -> str:
    framed = b""
    for part in parts:
        data = part if isinstance(part, bytes) else part.encode("utf-8", "surrogatepass")
        framed += b"%d:%b" % (len(data), data)
    return sha256(framed).hexdigest()[: 2 * size]


@lru_cache(maxsize=4_096)
def session_digest(session: str) -> str:
    return digest(session, size=8)


def session_scoped_id(kind: str, session: str, key: str) -> str:
    """An id that shows its session, so that all of a session's content can be found and erased."""
    return f"{kind}-{session_digest(session)}-{digest(session, key, size=8)}"


def fraction(*parts: str) -> float:
    """A number from 0 up to 1 that is the same on every replica, for sampling."""
    return int(digest(*parts, size=6), 16) / 2**48


def reasons_id(trace_id: str, tier: int) -> str:
    """The content that holds a judge's reasons for a turn. Tier 3's are kept with tier 2's."""
    return f"why{min(tier, 2)}-{trace_id.partition('-')[2]}"


def explanation_id(notice_id: str) -> str:
    """The content that holds the repair agent's own account of a notice."""
    return f"explanation-{notice_id}"


def content_of(trace_id: str) -> tuple[str, ...]:
    """All the content that is pinned and released with a trace."""
    return trace_id, reasons_id(trace_id, 1), reasons_id(trace_id, 2)


def session_digest_in(scoped_id: str) -> str:
    return scoped_id.partition("-")[2].partition("-")[0]
