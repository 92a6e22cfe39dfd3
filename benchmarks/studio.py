"""How long the studio keeps its user waiting on a large dataset, in Chromium.

    python -m benchmarks.studio DATA [--clips 5000]

The clips are copies of DATA's. Each time runs from the click until the page shows the result.
"""

import argparse
import os
import shutil
import tempfile
import time
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.web.studio.running import Studio


def copy_clips(data, folder, count):
    """As hard links to one copy, since the studio follows no link out of its folder."""
    rows = (data / "metadata.csv").read_text(encoding="utf-8").splitlines()
    copies = shutil.copytree(data / "wavs", folder / ".copies")
    (folder / "wavs").mkdir()
    with (folder / "metadata.csv").open("w", encoding="utf-8") as manifest:
        for number, row in enumerate(islice(cycle(rows), count)):
            name, *_, text = row.split("|")
            os.link(copies / f"{name}.wav", folder / f"wavs/clip{number}.wav")
            manifest.write(f"clip{number}|{text} Take {number}.\n")


def measure(page, url):
    @contextmanager
    def timed(what, until):
        began = time.monotonic()
        yield
        page.wait_for_function(f"() => document.body.innerText.includes({until!r})")
        print(f"{what:28}{time.monotonic() - began:6.2f} s", flush=True)

    # The check would run meanwhile, in a process of its own.
    page.route("**/api/check?*transcripts*", lambda route: route.fulfill(json=False))
    with timed("Open Review, the first time", "1 to 20 of"):
        page.goto(f"{url}#review")
    with timed("Open it again", "1 to 20 of"):
        page.reload()
    with timed("Next page", "21 to 40 of"):
        page.get_by_role("button", name="Next").click()
    with timed("Search", "1 to 1 of"):
        page.get_by_role("searchbox").fill("Take 321.")
    page.get_by_role("textbox").fill("Another text.")
    with timed("Correct a text", "Last change: Correct"):
        page.keyboard.press("Enter")
    with timed("Leave a clip out", "Last change: Leave out"):
        page.get_by_role("button", name="Leave out").click()
    with timed("Undo", "Undone: Leave out"):
        page.get_by_role("button", name="Undo").click()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--clips", type=int, default=5000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        copy_clips(arguments.data, Path(name, "data"), arguments.clips)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        studio = Studio(Path(name))
        try:
            measure(browser.new_page(bypass_csp=True), studio.url)
        finally:
            studio.close()


if __name__ == "__main__":
    main()
