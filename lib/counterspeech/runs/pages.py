"""Notebooks and docs as web pages that need no network: equations become MathML, and pictures are part of the page."""

import base64
import re
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from bs4 import BeautifulSoup
from jinja2 import Environment, PackageLoader, StrictUndefined
from latex2mathml.converter import convert
from markupsafe import Markup
from nbconvert.filters import strip_ansi
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from pygments.formatters import HtmlFormatter

from counterspeech.files import PACKAGE, atomic

REPORT = "report.html"
# The report's links to other files are hidden until this style sheet is found, so a copy sent alone shows none.
BESIDE = "docs/beside.css"
STYLE = (PACKAGE / "templates" / "page.css").read_text(encoding="utf-8")


def anchor_of(heading: str) -> str:
    """The anchor that GitHub gives a heading, which is what the docs link to."""
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


class _Renderer(IPythonRenderer):
    def heading(self, text: str, level: int, **_: Any) -> str:
        return f'<h{level} id="{anchor_of(Markup(text).striptags())}">{text}</h{level}>\n'

    def block_math(self, body: str) -> str:
        return convert(body, display="block")

    def inline_math(self, body: str) -> str:
        return convert(body)


def markdown(text: str) -> Markup:
    """Only for the project's own prose and a notebook's cells: HTML in it stays HTML."""
    return Markup(MarkdownWithMath(renderer=_Renderer(escape=False)).render(text))


def picture(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


@cache
def _templates() -> Environment:
    templates = Environment(loader=PackageLoader("counterspeech"), autoescape=True, undefined=StrictUndefined)
    templates.filters |= {"markdown": markdown, "plain": strip_ansi}
    templates.globals |= {"style": Markup(STYLE + HtmlFormatter().get_style_defs(".highlight")), "report": REPORT}
    templates.globals["beside"] = BESIDE
    return templates


def write_page(path: Path, template: str, **values: Any) -> None:
    _write(path, _templates().get_template(template).render(values))


def _write(path: Path, page: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def write_pages(folder: Path, sources: dict[str, Any], root: Path) -> None:
    """Write a page for each notebook or Markdown text, under its path in the project, such as `docs/data.md`.

    Links between them lead to their pages. A link to any other of the project's files, in `root`, becomes plain text.
    """
    _write(folder / BESIDE, "main .beside { display: block }\nmain .alone { display: none }\n")
    pages = {(folder / name).resolve() for name in sources}
    for name, source in sources.items():
        cells = [{"cell_type": "markdown", "source": source}] if isinstance(source, str) else source.cells
        path, template = folder / name, _templates().get_template("notebook.html")
        page = BeautifulSoup(template.render(title=path.stem, cells=cells), "html.parser")
        for link in page.select("main a[href]"):
            if (target := urlsplit(str(link["href"]))).scheme or not target.path:
                continue
            if (path.parent / unquote(target.path)).resolve() in pages:
                link["href"] = target._replace(path=Path(target.path).with_suffix(".html").as_posix()).geturl()
            else:
                link.unwrap()
        for image in page.select("main img[src^='../figures/']"):
            image["src"] = picture(((root / name).parent / str(image["src"])).read_bytes())
        _write(path.with_suffix(".html"), str(page))
