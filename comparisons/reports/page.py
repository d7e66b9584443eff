"""Self-contained HTML reports: a page is sections of paragraphs, tables and figures.

All text is escaped. Figures are embedded as SVG, and saved beside the page as PDF. A part that
raises is named at the top of the page, and costs nothing else.
"""

import base64
import io
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from comparisons.failures import failure_lines, reason_of
from comparisons.plots.style import paper_style
from comparisons.run_folder import FIGURES, REPORT, RunFolder, read_run, versions
from comparisons.text import number, plain


@dataclass(frozen=True)
class Chart:
    """A figure, or a function that draws it, which is called in the reports' style.

    ``name`` is the stem of its file; ``label``, such as "Figure 1", is set in bold.
    """

    name: str
    figure: Figure | Callable[[], Figure]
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
    blocks: Iterable[Block]


def write_page(
    folder: RunFolder,
    title: str,
    lead: str,
    sections: Iterable[Section],
    failed: Mapping[str, str] | None = None,
) -> Path:
    """Write the folder's ``report.html`` and its ``figures/``, and return the report's path.

    ``failed`` is the work that raised, from a caller who tells the user of it and of
    ``folder.not_shown``. By default it is the folder's tasks, and what is not shown is warned of.
    """
    shown = [{"title": part.title, "blocks": list(_blocks(part, folder))} for part in sections]
    folder.manifest["not_shown"] = folder.not_shown
    for line in failure_lines(folder.not_shown) if failed is None else ():
        warnings.warn(line, stacklevel=2)
    failures = failure_lines({**(folder.failed if failed is None else failed), **folder.not_shown})
    content = {"title": title, "lead": lead, "origin": _origin(folder), "failures": failures}
    return _write(folder, **content, sections=shown, parts=[])


def write_joined_page(
    folder: RunFolder, title: str, parts: Iterable[str], failed: Mapping[str, str] | None = None
) -> Path:
    """Write a ``report.html`` that holds the reports found in these subfolders."""
    found = []
    for name in parts:
        if (path := folder.path / name / REPORT).is_file():
            page = path.read_text(encoding="utf-8")
            if article := re.search(r"<article>.*?<h1>(.*?)</h1>.*</article>", page, re.DOTALL):
                version = read_run(path.parent).version
                found.append(
                    {"name": name, "title": article[1], "html": article[0], "version": version}
                )
    content = {"title": title, "lead": "", "origin": "", "failures": failure_lines(failed or {})}
    return _write(folder, **content, sections=[], parts=found)


def _write(folder: RunFolder, **content: Any) -> Path:
    """Write the report. Another version's is kept, since it may show what was not saved."""
    environment = Environment(
        loader=PackageLoader("comparisons.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["plain"] = plain
    page = environment.get_template("page.html").render(versions=versions(), **content)
    ours, theirs = versions()["klcontrol"], folder.manifest.get("report_by", folder.version)
    if theirs != ours and folder.holds(REPORT):
        name = re.sub(r"[^\w.]", "-", str(theirs))
        folder.write(f"report-{name}.html", (folder.path / REPORT).read_bytes())
    path = folder.write(REPORT, page)
    folder.manifest["report_by"] = ours
    return path


def _origin(folder: RunFolder) -> str:
    cpus = folder.manifest.get("cpus", [])
    text = f"The rows were computed by klcontrol {folder.version}"
    text += f" on {' and '.join(cpus)}." if cpus else "."
    if folder.version != versions()["klcontrol"]:
        text += " Its defaults and labels may differ from those of the present version."
    return text


def _blocks(section: Section, folder: RunFolder) -> Iterator[dict[str, Any]]:
    try:
        for block in section.blocks:
            try:
                yield _shown(block, folder)
            except Exception as error:
                what = f"figure {block.name}" if isinstance(block, Chart) else "table"
                folder.not_shown[f"the {what} under “{section.title}”"] = reason_of(error)
    except Exception as error:
        folder.not_shown[f"the rest of “{section.title}”"] = reason_of(error)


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
        case Chart(name, drawing, caption, label):
            with paper_style():
                figure = drawing if isinstance(drawing, Figure) else drawing()
            svg = _saved(figure, "svg", {"Date": None, "Creator": None})
            figure.set_layout_engine("none")  # the layout is settled
            folder.write(f"{FIGURES}/{name}.pdf", _saved(figure, "pdf", {"CreationDate": None}))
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
