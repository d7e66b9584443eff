"""The declared dependencies, and users' files in the way of the packages."""

import json
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

import numpy as np
import pytest
from scratch import ROOT, python, write

from _klcontrol_packages import PACKAGES
from comparisons import evaluate
from klcontrol import StagHunt


def test_the_dependencies_are_what_is_imported():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    required = [*project["dependencies"], *extras["cluster"], *extras["env"]]
    declared = {re.match(r"[\w-]+", line)[0].replace("dask", "distributed") for line in required}
    files = [file for package in PACKAGES for file in (ROOT / package).rglob("*.py")]
    source = "\n".join(file.read_text(encoding="utf-8") for file in files)
    statements = re.findall(
        r"^ *(?:from (\w+)\S* import |import (\w+)\S*(?: as \w+)?$)", source, re.M
    )
    modules = set(map("".join, statements)) - {*PACKAGES, "_klcontrol_packages"}
    providers = packages_distributions()
    imported = {providers[module][0] for module in modules - sys.stdlib_module_names}
    assert {name.lower().replace("_", "-") for name in imported} == declared


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("inference.py", ["-c", "import klcontrol"]),
        ("inference/__init__.py", ["-c", "import policy_gradient"]),
        ("klcontrol.py", ["-c", "import comparisons.sweep"]),
        ("policy_gradient.py", ["-c", "from comparisons import compare"]),
        ("policy_gradient.py", ["-m", "comparisons", "compare"]),
        ("comparisons/__init__.py", ["-c", "from comparisons import compare"]),
    ],
)
def test_a_file_in_the_way_is_named(tmp_path, file, words):
    write(tmp_path, {file: ""})
    done = python(tmp_path, *words)
    assert str(tmp_path / file.removesuffix("/__init__.py")) in done.stderr.splitlines()[-1]
    assert done.stderr.count("Traceback") == 1


def test_a_file_that_hides_nothing_needed_does_no_harm(tmp_path):
    write(tmp_path, {"policy_gradient.py": "", "inference/results.csv": ""})
    assert python(tmp_path, "-c", "from comparisons import evaluate").stderr == ""


def test_a_package_loads_its_modules_on_use(tmp_path):
    names = "klcontrol.examples.blocks_world, klcontrol.environment.VectorStagHunt"
    code = f"import klcontrol; {names}; print(hasattr(klcontrol, 'exemples'))"
    assert python(tmp_path, "-c", code).stdout == "False\n"


def test_a_policy_file_imports_its_own_modules_of_our_names(tmp_path):
    files = {
        "inference.py": "WEIGHT = 1",
        "helper.py": "import inference\nWEIGHT = inference.WEIGHT",
        "comparisons/__init__.py": "",
        "comparisons/sizes.py": "from inference import WEIGHT",
        "policy_gradient/weights.py": "WEIGHT = 1",
        "mine.py": """
import numpy as np
import comparisons.sizes, helper
from klcontrol import MOVES
from policy_gradient.weights import WEIGHT
def policy(t, positions):
    import inference
    weight = inference.WEIGHT * helper.WEIGHT * comparisons.sizes.WEIGHT * WEIGHT
    return np.full((*positions.shape[:2], len(MOVES)), weight / 5)
""",
    }
    write(tmp_path / "own", files)
    line = "compare duo --lam 1,2 --seeds 1 --methods passive --policy own/mine.py --jobs 2 --json"
    done = python(tmp_path, "-m", "comparisons", *line.split())
    assert done.returncode == 0, done.stderr
    costs = [row["reverse_kl"] for row in json.loads(done.stdout)["results"]]
    duo = StagHunt.load("duo")
    expected = [
        evaluate(lambda t, cells: np.full((len(cells), 2, 5), 0.2), duo, lam).reverse_kl
        for lam in (1, 2)
    ]
    assert costs[2:] == pytest.approx(expected)
