"""`tenuto serve`: both protocols, over the same voices."""

import logging
import socket
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from tenuto.errors import InputError
from tenuto.web import openai_api, wyoming_api
from tenuto.web.guard import is_loopback
from tenuto.web.listening import LOOPBACK, bound, site
from tenuto.workflows.serving import service

logger = logging.getLogger(__name__)

_WYOMING_PORT = 10200


def serve(
    voices: str | Path | Sequence[str | Path],
    *,
    host: str = LOOPBACK,
    port: int = 8000,
    token: str | None = None,
    wyoming_host: str = LOOPBACK,
    wyoming_port: int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> None:
    """Speak over OpenAI's API and over Wyoming, until a signal stops it. It prints both addresses.

    The first voice is the default. `settings` are as for `say`, and apply to every voice.
    """
    sources = [voices] if isinstance(voices, str | Path) else voices
    with ExitStack() as stack:
        http = stack.enter_context(site(host, port, token))
        listener = _wyoming_listener(stack, wyoming_host, wyoming_port)
        speech = stack.enter_context(service(sources, settings or {}))
        for voice in speech.voices.main.values():
            speakers = f", {len(voice.speakers)} speakers" if len(voice.speakers) > 1 else ""
            logger.info("Serving %s (%s%s)", voice.name, voice.locale, speakers)
        if listener and not is_loopback(listener.getsockname()[0]):
            logger.warning("Wyoming has no token: everyone who can reach it can use these voices.")
        elif listener and not is_loopback(http.listener.getsockname()[0]):
            logger.info("Wyoming has no token, so it stays on this machine. See --wyoming-host.")
        http.run(
            openai_api.app_for(speech),
            limits={"/": openai_api.MOST_BYTES},
            refusal=openai_api.refusal,
            path="/v1",
            beside=partial(wyoming_api.serving, speech, listener) if listener else nullcontext,
        )


def _wyoming_listener(stack: ExitStack, host: str, port: int | None) -> socket.socket | None:
    try:
        chosen = _WYOMING_PORT if port is None else port
        return stack.enter_context(bound(host, chosen, "--wyoming-port"))
    except InputError as error:
        if port is not None or host != LOOPBACK:
            raise
        # Nobody asked for it by name, and Piper's own server may have its port.
        logger.warning("Wyoming is off. %s", error)
        return None
