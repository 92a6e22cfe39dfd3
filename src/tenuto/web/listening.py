"""Taking an address, and serving an app on it until a signal comes."""

import asyncio
import errno
import ipaddress
import logging
import os
import re
import secrets
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from tenuto.errors import InputError, TenutoError
from tenuto.terminal import doing
from tenuto.web.guard import Guard, Refusal, as_text, is_loopback
from tenuto.workflows.stopping import StopRequest

LOOPBACK = "127.0.0.1"
# A client that neither sends nor takes anything for so long is gone.
PATIENCE_SECONDS = 600

_SECONDS_TO_FINISH = 2


class StoppedError(TenutoError):
    """A signal stopped a server."""

    def __init__(self, signal_number: int) -> None:
        super().__init__("Stopped.")
        self.exit_code = 128 + signal_number


@contextmanager
def bound(host: str, port: int, option: str = "--port") -> Iterator[socket.socket]:
    """A listening socket. Port 0 is any free one. `option` is the port's name in messages."""
    if not 0 <= port < 2**16:
        raise InputError(f"{option}: {port} is no port. Give 1 to 65535, or 0 for any free one.")
    wrong_host = InputError(
        f"host: {host!r} is not an address of this machine. Give one without a port, such as "
        f"{LOOPBACK} for this machine alone, or 0.0.0.0 for all its networks."
    )
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        both = address[0] == "::" and socket.has_dualstack_ipv6()
        listener = socket.create_server(address[:2], family=family, dualstack_ipv6=both)
    except (socket.gaierror, UnicodeError) as error:
        raise wrong_host from error
    except OSError as error:
        if error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
            raise wrong_host from error
        problem = "is in use" if error.errno == errno.EADDRINUSE else f"is refused ({error})"
        raise InputError(f"Port {port} {problem}. Give another with {option}.") from error
    with listener:
        # asyncio would do this only for sockets of its own. Small pieces must not wait.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield listener


def address_of(listener: socket.socket) -> str:
    """HOST:PORT, as a client would write it."""
    host, port = listener.getsockname()[:2]
    if ipaddress.ip_address(host).is_unspecified:
        host = socket.gethostname()
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@dataclass(frozen=True)
class Site:
    """A bound address, and the token that it needs, if any."""

    listener: socket.socket
    token: str | None = field(repr=False)
    is_token_new: bool

    @property
    def url(self) -> str:
        return f"http://{address_of(self.listener)}"

    @property
    def link(self) -> str:
        """What a browser opens. It holds the token, so it must not be logged."""
        return f"{self.url}/" + (f"?token={self.token}" if self.token else "")

    def run(
        self,
        app: ASGIApp,
        *,
        limits: Mapping[str, int],
        refusal: Refusal = as_text,
        path: str | None = None,
        beside: Callable[[], AbstractAsyncContextManager[Any]] = nullcontext,
    ) -> None:
        """Serve `app` behind a `Guard`, until a signal raises `StoppedError`.

        It prints the link for a browser or, with `path`, an API's address and a new token.
        `beside` is entered in the same event loop, before anything is printed.
        """
        config = uvicorn.Config(
            Guard(app, token=self.token, limits=limits, refusal=refusal),
            # The access log would show a link's token.
            access_log=False,
            log_config=None,
            log_level="error",
            proxy_headers=False,
            server_header=False,
            ws="none",
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        )

        async def serve() -> None:
            async with beside():
                self._announce(path)
                server = uvicorn.Server(config)
                server.should_exit = stop.signal_number is not None
                await server.serve([self.listener])

        # uvicorn passes on the signal that stopped it. Waiting is no work to report on.
        with StopRequest() as stop, doing(""):
            logging.getLogger("uvicorn.error").addFilter(_is_no_part_of_stopping)
            asyncio.run(serve())
        if stop.signal_number is not None:
            raise StoppedError(stop.signal_number)

    def _announce(self, path: str | None) -> None:
        if path is not None:
            print(self.url + path + f"\nToken: {self.token}" * self.is_token_new, flush=True)
        elif self.token is None or self.is_token_new:
            print(self.link, flush=True)
        else:
            print(f"{self.url}/?token=YOUR-TOKEN", flush=True)


def _is_no_part_of_stopping(record: logging.LogRecord) -> bool:
    """uvicorn reports each answer that it cuts short on its way out, with a traceback."""
    is_cut = record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError)
    return not is_cut and "graceful shutdown" not in str(record.msg)


@contextmanager
def site(host: str, port: int, token: str | None = None) -> Iterator[Site]:
    """Bind before any slow work, so that a wrong address is refused at once.

    The token is `token`, else TENUTO_TOKEN, else a new one if other machines can connect.
    """
    token = token if token is not None else os.environ.get("TENUTO_TOKEN") or None
    if token is not None and not re.fullmatch(r"[A-Za-z0-9._~-]{8,256}", token):
        raise InputError("token: give 8 to 256 letters, digits, dashes, dots or underscores.")
    with bound(host, port) as listener:
        is_new = token is None and not is_loopback(listener.getsockname()[0])
        yield Site(listener, secrets.token_urlsafe(24) if is_new else token, is_new)
