"""Self-contained HTML reports: a page is sections of paragraphs, tables and figures.

All text is escaped. Figures are embedded as SVG, and saved beside the page as PDF.
"""

import base64
import io
import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from comparisons.plots import paper_style
from comparisons.run_folder import RunFolder, versions
from comparisons.text import number, plain

REPORT = "report.html"


@dataclass(frozen=True)
class Chart:
    """A figure. ``name`` is the stem of its file; ``label``, such as "Figure 1", is set in bold."""

    name: str
    figure: Figure
    caption: str
    label: str = ""


@dataclass(frozen=True)
class Table:
    """A table, without its index. A ``folded`` one opens on a click on its caption."""

    frame: pd.DataFrame
    caption: str = ""
    folded: bool = False


@dataclass(frozen=True)
class Bullets:
    """A list of short statements."""

    items: Sequence[str]


@dataclass(frozen=True)
class Heading:
    """A heading within a section."""

    text: str


Block: TypeAlias = str | Chart | Table | Bullets | Heading


@dataclass(frozen=True)
class Section:
    """A heading and what stands under it. A string is a paragraph."""

    title: str
    blocks: Sequence[Block]


def write_page(folder: RunFolder, title: str, lead: str, sections: Iterable[Section]) -> Path:
    """Write the folder's ``report.html`` and its ``figures/``, and return the report's path."""
    shown = [
        {"title": section.title, "blocks": [_shown(block, folder) for block in section.blocks]}
        for section in sections
    ]
    return folder.write(REPORT, _render(title=title, lead=lead, sections=shown, parts=[]))


def write_joined_page(folder: RunFolder, title: str, parts: Iterable[str]) -> Path:
    """Write a ``report.html`` that holds the reports found in these subfolders."""
    found = []
    for name in parts:
        if (path := folder.path / name / REPORT).is_file():
            page = path.read_text(encoding="utf-8")
            if article := re.search(r"<article>.*?<h1>(.*?)</h1>.*</article>", page, re.DOTALL):
                found.append({"name": name, "title": article[1], "html": article[0]})
    return folder.write(REPORT, _render(title=title, lead="", sections=[], parts=found))


def _render(**content: Any) -> str:
    environment = Environment(
        loader=PackageLoader("comparisons"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["plain"] = plain
    return environment.get_template("page.html").render(versions=versions(), **content)


def _shown(block: Block, folder: RunFolder) -> dict[str, Any]:
    match block:
        case str():
            return {"kind": "paragraph", "text": block}
        case Heading(text):
            return {"kind": "heading", "text": text}
        case Bullets(items):
            return {"kind": "bullets", "lines": items}
        case Table(frame, caption, folded):
            rows = [[_cell(value) for value in row] for row in frame.itertuples(index=False)]
            table = {"header": list(frame.columns), "rows": rows}
            return {"kind": "table", "caption": caption, "folded": folded} | table
        case Chart(name, figure, caption, label):
            svg = _saved(figure, "svg", {"Date": None, "Creator": None})
            figure.set_layout_engine("none")  # the layout is settled
            folder.write(f"figures/{name}.pdf", _saved(figure, "pdf", {"CreationDate": None}))
            image = {"svg": base64.b64encode(svg).decode(), "inches": figure.get_figwidth()}
            return {"kind": "chart", "caption": caption, "label": label} | image


def _cell(value: Any) -> str:
    if pd.isna(value):
        return number(None)
    return number(value) if isinstance(value, float) else str(value)


def _saved(figure: Figure, file_format: str, metadata: dict[str, None]) -> bytes:
    file = io.BytesIO()
    with paper_style(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a user's name in any script
        figure.savefig(file, format=file_format, metadata=metadata)
    return file.getvalue()
