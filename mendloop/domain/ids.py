"""Ids that are derived from what they name, so that every process arrives at the same one."""

from hashlib import blake2b


def digest(*parts: str | bytes, size: int = 10) -> str:
    hasher = blake2b(digest_size=size)
    for part in parts:
        data = part if isinstance(part, bytes) else part.encode("utf-8", "surrogatepass")
        hasher.update(b"%d:%b" % (len(data), data))
    return hasher.hexdigest()


def session_digest(session: str) -> str:
    return digest(session, size=8)


def session_scoped_id(kind: str, session: str, key: str) -> str:
    """An id that shows its session, so that all of a session's content can be found and erased."""
    return f"{kind}-{session_digest(session)}-{digest(session, key, size=8)}"


def session_digest_in(scoped_id: str) -> str:
    return scoped_id.partition("-")[2].partition("-")[0]
