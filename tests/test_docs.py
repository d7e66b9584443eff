"""The manual's examples run, its links lead somewhere, and it lists every public name."""

import graphlib
import importlib
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import grimp
import pytest
from matplotlib import pyplot

from klcontrol import MOVES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PACKAGES = ["inference", "klcontrol", "policy_gradient", "comparisons"]


def text_of(page):
    return page.read_text(encoding="utf-8")


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", text_of(page), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), names)
    pyplot.close("all")


def test_no_example_escapes_being_run():
    fences = [re.findall(r"^\s*(?:```|~~~)\s*py", text_of(page), re.M | re.I) for page in PAGES]
    assert [len(found) for found in fences] == [len(examples(page)) for page in PAGES]
    assert any(fences)


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("package", PACKAGES)
def test_public_names_are_documented(package):
    module, listed = importlib.import_module(package), text_of(ROOT / "docs" / "api.md")
    for name in module.__all__:
        assert f"`{name}`" in listed
        if callable(public := getattr(module, name)):  # a constant has only its type's docstring
            # Dataclasses and NamedTuples make one up from their signature.
            assert public.__doc__, name
            assert not public.__doc__.startswith(f"{name}("), name


@pytest.mark.parametrize("package", PACKAGES)
def test_listed_names_exist(package):
    section = text_of(ROOT / "docs" / "api.md").split(f"## [{package}]")[1].split("\n## ")[0]
    names = re.findall(r"`(.*?)`", " ".join(re.findall(r"^\|(.*?)\|", section, re.MULTILINE)))
    assert names
    for name in names:
        pkgutil.resolve_name(f"{package}.{name}")


def test_no_module_imports_itself_in_a_circle():
    # import-linter compares siblings, and misses a circle through a package's __init__.
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert set(graphlib.TopologicalSorter(imports).static_order()) == graph.modules


def test_the_manual_gives_the_moves_in_their_order():
    listings = [
        re.findall("|".join(MOVES), listing)
        for page in PAGES
        for listing in re.findall(
            rf"(?:\b(?:{'|'.join(MOVES)})\b[`,\s]*(?:and )?){{5}}", text_of(page)
        )
    ]
    assert listings
    assert all(listing == list(MOVES) for listing in listings)


@pytest.mark.parametrize("package", PACKAGES)
def test_imports_are_light_and_go_one_way(package):
    program = f"import sys, {package}; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    heavy = {"matplotlib", "seaborn", "pgmpy", "pandas", "networkx"}
    assert not loaded & {*heavy, *PACKAGES[PACKAGES.index(package) + 1 :]}
