"""Who may ask, and how much they may send."""

import hmac
import ipaddress
import re
from collections.abc import Callable, Mapping
from contextlib import suppress

from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

Refusal = Callable[[int, str], Response]

_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def is_loopback(host: str) -> bool:
    """By the spelling alone: any other name's owner can point it here."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def as_text(status: int, message: str) -> Response:
    return PlainTextResponse(message, status)


class Guard:
    """Without a `token`, it answers only under this machine's own names.

    `limits` gives the most bytes of a request's body, by the start of its path; the longest match
    counts, and a path without one takes no body. A body that grows past its limit looks to `app`
    like a client that hung up. `refusal` makes the answer from a status and a message.
    """

    def __init__(
        self,
        app: ASGIApp,
        *,
        token: str | None,
        limits: Mapping[str, int],
        refusal: Refusal = as_text,
    ) -> None:
        self._app, self._token, self._limits, self._refusal = app, token, limits, refusal

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        request = HTTPConnection(scope)
        if answer := self._check_site(request) or self._check_token(request):
            return await answer(scope, receive, send_with_headers)
        return await self._within_limit(request, receive, send_with_headers)

    def _check_site(self, request: HTTPConnection) -> Response | None:
        host = request.headers.get("host", "").lower()
        name = re.sub(r":[0-9]*$", "", host).removeprefix("[").removesuffix("]")
        if self._token is None and not is_loopback(name):
            return self._refusal(
                403, "This server answers only as localhost. For other names, give it a --token."
            )
        origin = request.headers.get("origin")
        is_own = origin is None or origin.lower() in (f"http://{host}", f"https://{host}")
        # "same-site" is a page on another port of this machine. "none" is the address bar.
        if not is_own or request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            return self._refusal(
                403, "Requests from other sites are refused. Paste the address into a new tab."
            )
        return None

    def _check_token(self, request: HTTPConnection) -> Response | None:
        if self._token is None:
            return None
        # A browser shares its cookies among all the ports of a host.
        cookie = f"tenuto-{(request.scope.get('server') or ('', ''))[1]}"
        if request.scope["method"] == "GET" and self._is_token(request.query_params.get("token")):
            onward = RedirectResponse("/", 303)
            onward.set_cookie(cookie, self._token, httponly=True, samesite="strict")
            return onward
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        has_bearer = scheme.lower() == "bearer" and self._is_token(bearer.strip())
        if has_bearer or self._is_token(request.cookies.get(cookie)):
            return None
        answer = self._refusal(
            401,
            "The token is missing or wrong. Open the link that Tenuto printed when it started, or "
            "send the token as the API key (Authorization: Bearer TOKEN).",
        )
        answer.headers["WWW-Authenticate"] = "Bearer"
        return answer

    def _is_token(self, given: str | None) -> bool:
        if given is None or self._token is None:
            return False
        return hmac.compare_digest(given.encode(errors="replace"), self._token.encode())

    async def _within_limit(self, request: HTTPConnection, receive: Receive, send: Send) -> None:
        scope = request.scope
        starts = [start for start in self._limits if scope["path"].startswith(start)]
        limit = self._limits[max(starts, key=len)] if starts else 0
        too_large = self._refusal(413, f"The request is over the limit of {_size(limit)}.")
        if int(request.headers.get("content-length", 0)) > limit:
            return await too_large(scope, receive, send)
        received, has_answered = 0, False

        async def counting() -> Message:
            nonlocal received
            if received <= limit:
                message = await receive()
                received += len(message.get("body", b""))
                if received <= limit:
                    return message
                if not has_answered:
                    await too_large(scope, receive, send)
            return {"type": "http.disconnect"}

        async def unless_refused(message: Message) -> None:
            nonlocal has_answered
            if received <= limit:
                has_answered = True
                await send(message)

        with suppress(ClientDisconnect):
            await self._app(scope, counting, unless_refused)
        return None


def _size(count: int) -> str:
    for unit, shift in (("GB", 30), ("MB", 20), ("kB", 10)):
        if count >> shift:
            return f"{count / 2**shift:g} {unit}"
    return f"{count} bytes"
