"""What the docs name exists."""

import pkgutil
import re

import pytest
from conftest import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        text = target.read_text(errors="ignore")  # it may be an image
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", line).lower().replace(" ", "-") for line in headings]

        assert not anchor or anchor in anchors


def test_the_map_of_the_paper_names_real_code():
    table = (ROOT / "docs" / "paper.md").read_text().split("## ")[1]
    cells = [line.split("|")[3] for line in table.splitlines() if line.startswith("|")]
    names = re.findall(r"`(.*?)`", " ".join(cells))

    assert len(names) > 10
    assert all(pkgutil.resolve_name(f"inco.{name}") for name in names)
