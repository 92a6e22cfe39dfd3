"""A studio in a process of its own."""

import io
import subprocess
import sys
import time

import httpx
import soundfile

from tenuto.workflows.workspace.jobs import Job


class Studio:
    def __init__(self, folder):
        self.folder, self.port = folder, 0
        self.start()

    def start(self):
        command = [
            "-m",
            "tenuto",
            "studio",
            str(self.folder),
            f"--port={self.port}",
            "--no-browser",
        ]
        self.process = subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE)
        self.url = self.process.stdout.readline().decode().strip()
        self.port = httpx.URL(self.url).port
        self.client = httpx.Client(base_url=f"{self.url}api/", timeout=60, trust_env=False)

    def kill(self):
        self.process.kill()
        self.process.communicate()
        self.client.close()

    def close(self):
        """Its jobs would outlive it."""
        self.kill()
        for job in (Job(path, self.folder) for path in self.folder.glob(".studio/jobs/*/")):
            job.stop()
            until(lambda job=job: not job.state().is_busy)


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return found


def as_take(samples, rate=22050):
    soundfile.write(packed := io.BytesIO(), samples, rate, "FLOAT", format="WAV")
    return packed.getvalue()
