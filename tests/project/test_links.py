"""Every relative link of the manual leads to a file, and to a heading if it names one."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PATTERNS = ["*.md", "docs/*.md", "models/**/*.md", "examples/*/*.md", "tests/*/*.md"]
PAGES = sorted(page for pattern in PATTERNS for page in ROOT.glob(pattern))


def without_code_blocks(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors_of(page):
    """As GitHub makes them: in lower case, without punctuation, and with a hyphen for each space."""
    headings = re.findall(r"^#+ (.+)", without_code_blocks(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    prose = re.sub(r"`[^`]*`", "", without_code_blocks(page))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose) if "://" not in link]


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    assert not [link for link in links_of(page) if not leads_somewhere(page, link)]


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links_of(ROOT / "README.md")}
    assert set(ROOT.glob("docs/*.md")) <= linked
