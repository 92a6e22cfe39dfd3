import socket

import pytest
from fastapi import FastAPI, Request
from starlette.testclient import TestClient

from tenuto.errors import InputError
from tenuto.web.guard import Guard
from tenuto.web.listening import site

TOKEN = "a-token-of-mine"


def client(token=None):
    app = FastAPI()

    @app.api_route("/{path:path}", methods=["GET", "POST"])
    async def count(request: Request):
        return len(await request.body())

    guard = Guard(app, token=token, limits={"/": 10, "/upload": 2048})
    return TestClient(guard, base_url="http://localhost:8000")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "127.0.0.1:8000"}, 200),
        ({"host": "[::1]:8000"}, 200),
        ({"host": "LOCALHOST"}, 200),
        ({"origin": "http://localhost:8000", "sec-fetch-site": "same-origin"}, 200),
        ({"sec-fetch-site": "none"}, 200),
        ({"host": "example.com:8000"}, 403),
        ({"host": "127.0.0.1.example.com"}, 403),
        ({"host": ""}, 403),
        ({"origin": "http://localhost:8001"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"sec-fetch-site": "same-site"}, 403),
    ],
)
def test_only_this_machine_and_this_site_are_answered(headers, status):
    answer = client().get("/", headers=headers)
    assert (answer.status_code, answer.headers["x-frame-options"]) == (status, "DENY")


def test_a_token_comes_as_a_header_or_through_a_link():
    browser = client(TOKEN)
    for wrong in ("/", "/?token=", "/?token=%C3%BC", f"/?token={TOKEN}x"):
        assert browser.get(wrong).status_code == 401
    assert browser.get("/", headers={"authorization": "Bearer other"}).status_code == 401
    assert browser.get("/", headers={"authorization": f"Bearer {TOKEN}", "host": "pc"}).is_success
    opened = browser.get(f"/?token={TOKEN}")
    assert (opened.status_code, str(opened.url)) == (200, "http://localhost:8000/")
    assert "HttpOnly; Path=/; SameSite=strict" in opened.history[0].headers["set-cookie"]
    assert browser.post("/").is_success
    assert browser.post("/", headers={"origin": "http://example.com"}).status_code == 403


@pytest.mark.parametrize("wrap", [bytes, lambda body: iter([body[:5], body[5:]])])
def test_a_body_is_limited_by_route_with_or_without_a_stated_length(wrap):
    assert client().post("/text", content=wrap(bytes(10))).json() == 10
    assert client().post("/text", content=wrap(bytes(11))).status_code == 413
    assert client().post("/upload/a", content=wrap(bytes(2048))).json() == 2048
    assert "limit of 2 kB" in client().post("/upload/a", content=wrap(bytes(2049))).text


def test_only_an_address_that_others_can_reach_gets_a_token(monkeypatch):
    monkeypatch.delenv("TENUTO_TOKEN", raising=False)
    with site("localhost", 0) as own, site("0.0.0.0", 0) as shared:
        assert own.token is None
        assert len(shared.token) >= 32
        assert shared.token not in repr(shared)
    monkeypatch.setenv("TENUTO_TOKEN", TOKEN)
    with site("127.0.0.1", 0) as own:
        assert own.link.endswith(f"/?token={TOKEN}")


def test_a_wrong_address_is_refused_with_its_fix():
    with socket.create_server(("127.0.0.1", 0)) as other:
        for arguments, message in [
            (("127.0.0.1", other.getsockname()[1]), "in use. Give another with --port"),
            (("127.0.0.1", 70000), "no port"),
            (("a..b", 0), "not an address of this machine"),
            (("", 0), "not an address of this machine"),
            (("127.0.0.1", 0, ""), "token: give 8"),
        ]:
            with pytest.raises(InputError, match=message), site(*arguments):
                pass
