import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_options_page_matches_the_schema():
    script = runpy.run_path(ROOT / "docs" / "make_options.py")
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"]()


def test_links_between_pages_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("models/*/*.md")]
    links = [
        page.parent / link
        for page in pages
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    ]
    assert links and [link for link in links if not link.exists()] == []
