"""OpenAI's speech API."""

import asyncio
import base64
import json
import logging
from collections.abc import AsyncIterator, Mapping
from functools import cache
from typing import Any, Literal
from urllib.parse import quote

import anyio
from fastapi import FastAPI, Request
from pydantic import Field, ValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response
from starlette.types import Message, Receive, Scope, Send

from tenuto.errors import InputError, NonFiniteSpeechError, TenutoError
from tenuto.validation import Frozen, describe
from tenuto.web.listening import PATIENCE_SECONDS
from tenuto.workflows.served_voices import ServedVoice, UnknownVoiceError
from tenuto.workflows.serving import BusyError, Dictation, Service, Sound

logger = logging.getLogger(__name__)

# The longest text, with every character escaped.
MOST_BYTES = 256 * 2**10

_STOCK_VOICES = "alloy ash ballad cedar coral echo fable marin nova onyx sage shimmer verse"
_MEDIA_TYPES = {"mp3": "audio/mpeg", "opus": "audio/ogg"}
# Bare samples have no header, and clients assume this rate.
_PCM_RATE = 24_000


class _CustomVoice(Frozen):
    id: str


class _Asked(Frozen):
    input: str
    model: str = ""
    voice: str | _CustomVoice = ""
    response_format: Literal["mp3", "opus", "aac", "flac", "wav", "pcm"] = "mp3"
    speed: float = Field(1, ge=0.25, le=4, strict=True)
    instructions: str = ""
    stream_format: Literal["audio", "sse"] = "audio"
    stream: bool = True


def refusal(status: int, message: str, param: str | None = None) -> Response:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    code = {401: "invalid_api_key", 429: "rate_limit_exceeded"}.get(status)
    error = {"message": message, "type": kind, "param": param, "code": code}
    headers = {"Retry-After": "1"} if status == 429 else None
    return Response(json.dumps({"error": error}), status, headers, "application/json")


def app_for(service: Service) -> FastAPI:
    # Its pages of documentation would load scripts from another site.
    app = FastAPI(openapi_url=None)
    voices = service.voices

    @app.exception_handler(HTTPException)
    async def wrong_route(request: Request, error: HTTPException) -> Response:
        fix = "Use POST /v1/audio/speech, GET /v1/audio/voices or GET /v1/models."
        return refusal(error.status_code, f"{error.detail}. {fix}")

    @app.get("/v1/audio/voices")
    async def list_voices() -> Response:
        listed = [{"id": n, "name": n, "language": v.locale} for n, v in voices.all.items()]
        return JSONResponse({"object": "list", "data": listed, "voices": listed})

    @app.get("/v1/models")
    @app.get("/v1/audio/models")
    async def list_models() -> Response:
        listed = list(map(_model, voices.main))
        return JSONResponse({"object": "list", "data": listed, "models": listed})

    @app.get("/v1/models/{name}")
    async def one_model(name: str) -> Response:
        is_known = name in voices.main
        return JSONResponse(_model(name)) if is_known else refusal(404, "No such model.", "model")

    @cache
    def stand_in(stock: str, model: str | None) -> ServedVoice:
        voice = voices.find(model)
        logger.info("An app asked for OpenAI's voice %s, so %s speaks.", stock, voice.name)
        return voice

    def chosen(asked: _Asked) -> ServedVoice:
        name = asked.voice if isinstance(asked.voice, str) else asked.voice.id
        model = asked.model if asked.model in voices.main else None
        if model and name in voices.main[model].speakers:
            return voices.find(model, name)
        try:
            return voices.find(name or model)
        except UnknownVoiceError:
            if name.lower() not in _STOCK_VOICES.split():
                raise
            return stand_in(name.lower(), model)

    @app.post("/v1/audio/speech")
    async def speak(request: Request) -> Response:
        try:
            given = json.loads(await request.body())
            asked = _Asked.model_validate({k: v for k, v in given.items() if v is not None})
        except ValidationError as error:
            param = "".join(map(str, error.errors()[0]["loc"][:1]))
            return refusal(400, describe(error, _Asked), param or None)
        except (ValueError, AttributeError, RecursionError):
            return refusal(400, 'Send a JSON object in UTF-8, such as {"input": "Hello."}.')
        if asked.instructions.strip():
            return refusal(
                400, "These voices take no instructions. Leave them out.", "instructions"
            )
        try:
            text = Dictation(chosen(asked))
            text.add(asked.input)
        except InputError as error:
            return _failure(error)
        text.end()
        format = asked.response_format
        sounds = service.speak(text, format, asked.speed, _PCM_RATE if format == "pcm" else None)
        headers = {"X-Tenuto-Voice": quote(text.voice.name)}
        if asked.stream_format == "sse":
            return _Spoken(_as_events(sounds), headers, "text/event-stream")
        body = (each.data async for each in sounds) if asked.stream else _at_once(sounds, format)
        return _Spoken(body, headers, _MEDIA_TYPES.get(format, f"audio/{format}"))

    return app


def _model(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "tenuto"}


async def _at_once(sounds: AsyncIterator[Sound], format: str) -> AsyncIterator[bytes]:
    yield await Service.whole(sounds, format)


async def _as_events(sounds: AsyncIterator[Sound]) -> AsyncIterator[bytes]:
    async for sound in sounds:
        audio = base64.b64encode(sound.data)
        yield b'data: {"type": "speech.audio.delta", "audio": "%s"}\n\n' % audio
    yield b'data: {"type": "speech.audio.done"}\n\n'


def _failure(error: Exception) -> Response:
    if isinstance(error, BusyError):
        return refusal(429, str(error))
    if isinstance(error, InputError) and not isinstance(error, NonFiniteSpeechError):
        return refusal(
            400, str(error), "voice" if isinstance(error, UnknownVoiceError) else "input"
        )
    logger.warning("A request failed: %r", error, exc_info=not isinstance(error, TenutoError))
    return refusal(500, "The voice failed to speak. The server's terminal says why.")


class _Spoken(Response):
    """The status waits for the first sound, and a hang-up is noticed in that wait too."""

    def __init__(self, body: AsyncIterator[bytes], headers: Mapping[str, str], kind: str) -> None:
        self._body, self.media_type, self.background = body, kind, None
        self.status_code = 200
        self.init_headers(headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with anyio.create_task_group() as tasks:

            async def until_hung_up() -> None:
                while (await receive())["type"] != "http.disconnect":
                    pass
                tasks.cancel_scope.cancel()

            tasks.start_soon(until_hung_up)
            await self._answer(scope, receive, send)
            tasks.cancel_scope.cancel()

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        def part(data: bytes) -> Message:
            return {"type": "http.response.body", "body": data, "more_body": bool(data)}

        try:
            data = await anext(self._body)
        except Exception as error:
            return await _failure(error)(scope, receive, send)
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        try:
            while data:
                await asyncio.wait_for(send(part(data)), PATIENCE_SECONDS)
                data = await anext(self._body, b"")
        except Exception as error:
            # Left unfinished, the answer fails in the client too, and is not taken for whole.
            logger.warning("An answer was broken off: %r", error)
            return None
        return await send(part(b""))
