"""Every relative link in the project's prose leads to a file and a section, and so does each page that code names."""

import json
import re

from counterspeech.files import PACKAGE, ROOT
from counterspeech.runs.pages import anchor_of

PROSE = ["*.md", "docs/*.md", "data/**/*.md", "notebooks/*.ipynb"]


def prose(path):
    text = path.read_text("utf-8")
    if path.suffix == ".ipynb":
        cells = json.loads(text)["cells"]
        text = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")
    return re.sub(r"(?ms)^```.*?^```", "", text)


def leads_somewhere(path, link):
    name, _, section = link.partition("#")
    target = path.parent / name if name else path
    if not section or not target.exists():
        return target.exists()
    return section in map(anchor_of, re.findall(r"(?m)^#+ (.+)", prose(target)))


def test_every_relative_link_leads_to_a_file_and_a_section():
    paths = [path for pattern in PROSE for path in ROOT.glob(pattern)]
    links = [(path, link) for path in paths for link in re.findall(r"\]\(([^):\s]+)\)", prose(path))]
    assert links
    assert [f"{path.name}: {link}" for path, link in links if not leads_somewhere(path, link)] == []


def test_every_page_that_the_code_names_exists():
    paths = [*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.toml"), *PACKAGE.rglob("*.html"), *ROOT.glob("benchmarks/*.py")]
    named = {page for path in paths for page in re.findall(r"docs/[\w-]+\.md", path.read_text("utf-8"))}
    assert [page for page in named if not (ROOT / page).is_file()] == []
