"""MkDocs hooks: the pages that lie outside ``docs``, and formulas as MathML.

Browsers draw MathML themselves, so the site needs no script from elsewhere.
"""

import html
import logging
import re
from importlib import import_module
from pathlib import Path

from latex2mathml.converter import convert
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[2]
_FORMULA = re.compile(r'<(span|div) class="arithmatex">(.*?)</\1>', re.DOTALL)
_FUNCTION = re.compile(r"<mi>([a-z]{2,})</mi>")  # such as log, around which MathML leaves no space
_log = logging.getLogger("mkdocs.hooks")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the README as the home page, the changelog, and the files that they link to."""
    for page, source in {"index.md": "README.md", "changelog.md": "CHANGELOG.md"}.items():
        text = (ROOT / source).read_text(encoding="utf-8").replace("](docs/", "](")
        files.append(File.generated(config, page, content=text))
    for path in (ROOT / "CITATION.cff", *ROOT.glob("notebooks/*.ipynb")):
        name = path.relative_to(ROOT).as_posix()
        files.append(File.generated(config, name, abs_src_path=str(path)))
    return files


def on_page_content(content: str, page: Page, **_: object) -> str:
    """Typeset the formulas. A bad one fails a strict build, as does a public name left out."""
    if page.file.src_uri.startswith("reference/"):
        for name in import_module(package := page.file.name).__all__:
            if f'id="{package}.{name}"' not in content:
                _log.warning("%s.%s is not in the reference: it needs a docstring", package, name)

    def typeset(formula: re.Match[str]) -> str:
        tex = html.unescape(formula[2])
        mathml = convert(tex, display="block" if formula[1] == "div" else "inline")
        if unknown := re.findall(r"\\\w+", mathml):
            _log.warning("%s: cannot typeset %s in %s", page.file.src_uri, unknown[0], tex)
        return _FUNCTION.sub(r'<mi class="function">\1</mi>', mathml)

    return _FORMULA.sub(typeset, content)
