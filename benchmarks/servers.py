"""A real `tenuto serve`, and what its clients do."""

import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass

from wyoming.client import AsyncTcpClient
from wyoming.tts import Synthesize, SynthesizeVoice


@dataclass
class Server:
    process: subprocess.Popen
    url: str
    wyoming_port: int

    def wyoming(self):
        return AsyncTcpClient("127.0.0.1", self.wyoming_port)

    async def events(self, text, voice=None):
        """Those of one request over Wyoming."""
        async with self.wyoming() as client:
            await client.write_event(Synthesize(text, SynthesizeVoice(voice)).event())
            while event := await client.read_event():
                yield event
                if event.type == "audio-stop":
                    return


@contextmanager
def running(*arguments, stderr=None):
    command = [sys.executable, "-m", "tenuto", "serve", *map(str, arguments)]
    command += ["--port", "0", "--wyoming-port", "0"]
    environment = os.environ | {"TENUTO_TOKEN": ""}
    pipes = {"stdout": subprocess.PIPE, "stderr": stderr, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as process:
        try:
            wyoming, url = (process.stdout.readline().strip() for _ in range(2))
            assert url, "the server did not start"
            yield Server(process, url, int(wyoming.rpartition(":")[2]))
        finally:
            process.terminate()
