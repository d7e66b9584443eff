import sys
from contextlib import contextmanager

import pytest
from scratch import python

from comparisons.comparing.fingerprints import code_fingerprint
from comparisons.python_files import named_by

LEARNER = """
import contextlib, dataclasses, enum, functools, logging, threading
import numba, numpy as np
from klcontrol import Problem, solve

RATE, UNUSED, NAMES, LOCK = 0.1, 1, {"a", "b", "c"}, threading.Lock()
WEIGHTS, TEACHER = np.zeros(3), solve(Problem(np.eye(2), [0], 1), 1.0)

class Kind(enum.Enum):
    SMALL = 11

@dataclasses.dataclass
class Config:
    width: int = 64

class Net:
    depth = 2
    @property
    def size(self): return 5
    @staticmethod
    def act(x): return x + 6

@functools.cache
def cached(): return 7

@numba.njit
def compiled(): return 8

@contextlib.contextmanager
def wrapped(): yield 9

def train(game, lam, rng, steps, epochs=4):
    import late_helper
    logging.getLogger().info("%s", [RATE * k for k in WEIGHTS])
    return Net, Config(), NAMES, LOCK, TEACHER, Kind.SMALL, cached, compiled, wrapped, train, np.exp

fit = functools.partial(train, steps=100)
"""


@pytest.fixture
def digest(tmp_path, monkeypatch):
    def of(text, helper="SIZE = 1"):
        sys.modules.pop("late_helper", None)
        (tmp_path / "late_helper.py").write_text(helper)
        (tmp_path / "learner.py").write_text(text)
        return code_fingerprint(named_by(tmp_path / "learner.py", "fit")).digest

    monkeypatch.setattr(sys, "path", list(sys.path))
    return of


def test_every_change_that_a_learner_can_see_changes_it(digest):
    changes = {
        "0.1": "0.2", '"c"': '"d"', "zeros": "ones", "1.0)": "2.0)", "[0], 1": "[1], 1",
        "= 11": "= 12", "64": "32", "depth = 2": "depth = 3", "return 5": "return 0",
        "+ 6": "- 6", "return 7": "return 0", "return 8": "return 0", "yield 9": "yield 0",
        "epochs=4": "epochs=5", "RATE * k": "RATE + k", "np.exp": "np.log", "=100": "=200",
    }  # fmt: skip
    found = [digest(LEARNER.replace(*change)) for change in changes.items()]
    assert len({*found, digest(LEARNER), digest(LEARNER, "SIZE = 22")}) == len(changes) + 2


def test_only_the_users_modules_are_listed():
    assert code_fingerprint(contextmanager(lambda: sys)).modules == {__name__}


def test_comments_unused_names_and_the_process_do_not(digest, tmp_path):
    edited = "# a remark\n\n" + LEARNER.replace("0.1, 1,", "0.1, 2,") + "def other(): pass"
    assert digest(edited) == digest(LEARNER)
    program = (
        "from comparisons.comparing.fingerprints import code_fingerprint; import learner;"
        "learner.cached(); learner.TEACHER.marginals; print(code_fingerprint(learner.fit).digest)"
    )
    assert python(tmp_path, "-c", program).stdout.strip() == digest(LEARNER)
