"""The studio: a page on which a voice is recorded, reviewed, trained and heard."""

import threading
import webbrowser
from pathlib import Path

from tenuto.web.listening import LOOPBACK, site

PORT = 7870


def studio(
    folder: str | Path = ".",
    *,
    port: int = PORT,
    host: str = LOOPBACK,
    token: str | None = None,
    browser: bool = True,
) -> None:
    """Serve the page for the datasets and runs in `folder`, until a signal comes.

    It prints the page's address, and with `browser` opens it. Training that was begun there goes
    on afterwards. On any `host` but this machine's own, the page needs `token`, or gets a new one.
    """
    with site(host, port, token) as bound:
        from tenuto.web.studio.app import LIMITS, make_app, refusal

        app = make_app(folder)
        if browser:
            # Some browsers do not return until they are closed.
            threading.Thread(target=webbrowser.open, args=[bound.link], daemon=True).start()
        bound.run(app, limits=LIMITS, refusal=refusal)
