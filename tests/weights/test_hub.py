"""The hub's real client, against a server of our own."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import hf_hub_download

from tenuto.weights import hub


@pytest.fixture
def answer(monkeypatch, tmp_path):
    reply = {}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(reply["status"])
            if reply["code"]:
                self.send_header("X-Error-Code", reply["code"])
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        own = {"endpoint": f"http://127.0.0.1:{server.server_port}", "cache_dir": tmp_path}
        monkeypatch.setattr(
            hub, "hf_hub_download", lambda *a, **k: hf_hub_download(*a, **k, **own, token=False)
        )
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr("time.sleep", lambda seconds: None)
        yield reply
        server.shutdown()


@pytest.mark.parametrize(
    ("status", "code", "reason"),
    [
        (403, "GatedRepo", "it is gated"),
        (404, "RepoNotFound", "there is no such repository"),
        (404, "EntryNotFound", "the hub has no such file"),
        (404, None, "the hub has no such file"),
        (429, None, "the hub's rate limit is reached"),
        (503, None, "the hub answered with error 503"),
    ],
)
def test_a_failed_download_keeps_its_cause(answer, status, code, reason):
    answer.update(status=status, code=code)
    with pytest.raises(hub.HubError, match=rf"a\.onnx .* from some/voice \({reason}.* Do this"):
        hub.download("some/voice", "a.onnx", fix="Do this.")


def test_offline_mode_is_named(answer, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(hub.HubError, match="HF_HUB_OFFLINE is set"):
        hub.download("some/voice", "a.onnx", fix="")
