"""Who may see the console and change things: Host, Origin, the token, and CSRF."""

import hmac
import ipaddress
import secrets
import time
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.requests import Request

from mendloop.config import SetupError, is_loopback

COOKIE = "mendloop_console"
SIGNED_IN_S = 12 * 3_600
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    # With no referrer at all, a browser would send our own forms' Origin as `null`.
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _name_in(authority: str) -> str:
    try:
        return urlsplit(f"//{authority}").hostname or ""
    except ValueError:
        return ""


def _same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), wanted.encode())


class Access:
    def __init__(self, host: str, token: str | None, allowed_hosts: Collection[str] = ()) -> None:
        self._names = {_name_in(name) for name in (host, *allowed_hosts)} - {""}
        # A name that is not loopback's means that a proxy lets others in.
        if not token and not all(map(is_loopback, (host, *self._names))):
            raise SetupError(
                "beyond loopback the console needs a token: set HARNESS_CONSOLE_TOKEN to 16 or "
                "more random characters"
            )
        self._token = token
        # From the token, so that replicas and restarts honour each other's cookies.
        self._key = token.encode() if token else secrets.token_bytes(32)

    def _signed(self, purpose: str, text: str) -> str:
        return hmac.new(self._key, f"{purpose}:{text}".encode(), "sha256").hexdigest()

    def objection(self, request: Request) -> str | None:
        """Against DNS rebinding, and requests that another site's page makes."""
        host = request.headers.get("host", "")
        name = _name_in(host)
        # An address cannot be rebound, and with a token the console may be on any.
        if not (is_loopback(name) or name in self._names or (self._token and _address(name))):
            return "This host name is not allowed: add it to HARNESS_CONSOLE_ALLOWED_HOSTS."
        if request.headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return "This request came from another site."
        return None

    def is_token(self, given: str) -> bool:
        return self._token is not None and _same(given, self._token)

    def new_cookie(self) -> str:
        expiry = str(int(time.time()) + SIGNED_IN_S)
        return f"{expiry}.{self._signed('cookie', expiry)}"

    def _cookie(self, request: Request) -> str:
        """Empty unless it is ours, and still good."""
        cookie = request.cookies.get(COOKIE, "")
        expiry, _, signature = cookie.partition(".")
        good = _same(signature, self._signed("cookie", expiry)) and int(expiry) > time.time()
        return cookie if good else ""

    def admits(self, request: Request) -> bool:
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        return not self._token or bool(self._cookie(request)) or self.is_token(bearer)

    def csrf(self, request: Request) -> str:
        """The sign-in page gives one to anybody, so a reader who is admitted has another."""
        return self._signed("csrf", f"{self.admits(request)}:{self._cookie(request)}")

    def is_csrf(self, request: Request, given: str) -> bool:
        return _same(given, self.csrf(request))
