import re

import pytest

from tests.docs import settings_page
from tests.docs.pages import PAGES, prose_of
from tests.support import ROOT


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    found = re.findall(r"]\(([^)#]*)#?([^)]*)\)", prose_of(page))
    here = ROOT / page
    return [((here.parent / path).resolve() if path else here, anchor) for path, anchor in found]


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_every_link_arrives(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), (target, anchor)


def test_the_readme_leads_to_every_page():
    linked = {target for target, _ in links("README.md")}
    assert [page for page in PAGES[1:] if (ROOT / page).resolve() not in linked] == []


def test_every_page_that_the_code_names_exists():
    sources = [path for folder in ("src", "benchmarks") for path in ROOT.glob(f"{folder}/**/*.py")]
    texts = "".join(path.read_text(encoding="utf-8") for path in sources)
    assert set(re.findall(r"docs/[\w/-]+\.md", texts)) - set(PAGES) == set()


def test_the_settings_page_is_up_to_date():
    is_current = settings_page.PAGE.read_text(encoding="utf-8") == settings_page.page()
    assert is_current, f"docs/reference/settings.md is stale. Run: {settings_page.COMMAND}"
