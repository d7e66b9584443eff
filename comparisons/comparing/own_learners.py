"""A user's learner: its identity in a run folder, its way to a worker, and its rows."""

import inspect
import os
import pickle
import sys
from collections.abc import Callable, Mapping
from functools import lru_cache
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from comparisons.comparing.fingerprints import Fingerprint, code_fingerprint
from comparisons.comparing.tasks import curve_row, score_row
from comparisons.failures import explained
from comparisons.methods import Budget
from comparisons.policy_sources import user_policy
from comparisons.python_files import SourceFile, named_by, pickled_with_files
from comparisons.sweep import stopwatch
from klcontrol import Problem

NOT_ON_WORKERS = "it cannot run on a worker"
_SEEDS = 2**31  # below it, every framework takes a seed
_LAST_STEP = 2**53  # past it, a spreadsheet would round
# A learner that counts its calls or logs to a list changes its own fingerprint, yet is the same.
_before_training: dict[str, str] = {}


class _Parcel(NamedTuple):
    """A learner as it was before any training."""

    pickled: bytes
    files: tuple[SourceFile, ...]
    found: Fingerprint
    identity: str
    sender: int
    import_path: tuple[str, ...]


class OwnLearner:
    """``fit(game, lam, rng)`` or ``FILE.py:NAME``. ``reading`` is how its policies are read."""

    def __init__(self, source: Any, reading: Mapping[str, bool]) -> None:
        fit = named_by(source, "fit") if isinstance(source, str | Path) else source
        self._fit, self._rng_by_name, self.reading = fit, _takes_rng_by_name(fit), dict(reading)
        found = code_fingerprint(fit)
        self._identity = _before_training.get(found.digest, found.digest)
        self.fingerprint = str(getattr(fit, "fingerprint", self._identity))
        self._parcel: _Parcel | str
        try:
            sender = os.getpid(), tuple(sys.path)
            self._parcel = _Parcel(*pickled_with_files(fit), found, self._identity, *sender)
        except Exception as error:
            self._parcel = str(error)

    @property
    def origin(self) -> dict[str, Any]:
        """What a saved row must have come from, to count as this learner's."""
        return {"fingerprint": self.fingerprint} | self.reading

    def remember(self) -> None:
        """Know this learner again in the state that its own training has left it in."""
        _before_training[code_fingerprint(self._fit).digest] = self._identity

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_fit": None}

    def row(
        self, problem: Problem, lam: float, seed: int, budget: Budget, pictured: bool
    ) -> dict[str, Any]:
        """Train once, and score the policy or each checkpoint."""
        fit, rng = _unpacked(self._parcel) if self._fit is None else self._fit, seed % _SEEDS
        with stopwatch() as seconds:
            trained = fit(problem, lam, rng=rng) if self._rng_by_name else fit(problem, lam, rng)

        def score(policy: Any, last: bool) -> dict[str, Any]:
            checked = user_policy(policy, problem, **self.reading)
            return score_row(checked, problem, lam, seed, budget, pictured and last)

        if trained is None:
            raise ValueError("it returned None; a learner returns a policy, or {step: policy}")
        curve = isinstance(trained, Mapping)
        row = curve_row(_by_step(trained), score) if curve else score(trained, True)
        return row | {"seconds": seconds(), "train_rng": rng, "learner": self.origin}


def _takes_rng_by_name(fit: Any) -> bool:
    """Check that ``fit`` takes a learner's arguments."""
    if not callable(fit):
        raise ValueError(f"a learner is a function fit(game, lam, rng), got {fit!r:.80}")
    signature = inspect.signature(fit)
    rng = signature.parameters.get("rng")
    by_name = rng is not None and rng.kind != rng.POSITIONAL_ONLY
    try:
        signature.bind(0, 0, rng=0) if by_name else signature.bind(0, 0, 0)
    except TypeError as error:
        raise ValueError(f"it cannot be called as fit(game, lam, rng): {error}") from None
    return by_name


def _by_step(checkpoints: Mapping[Any, Any]) -> dict[int, Any]:
    if not checkpoints:
        raise ValueError("it returned no checkpoints")
    for step in checkpoints:
        number = isinstance(step, Real) and not isinstance(step, bool)
        if not (number and 0 <= float(step) <= _LAST_STEP and float(step).is_integer()):
            raise ValueError(f"a checkpoint's step is a whole number from 0, got {step!r:.40}")
    return {int(step): policy for step, policy in checkpoints.items()}


@lru_cache(maxsize=16)
def _unpacked(parcel: _Parcel | str) -> Callable[..., Any]:
    """Return the learner on a worker, if it is there just what it was for the caller."""
    try:
        if isinstance(parcel, str):
            raise ValueError(parcel)
        if parcel.sender != os.getpid():  # a worker outlives a sweep, and edits to these modules
            sys.path += [entry for entry in parcel.import_path if entry not in sys.path]
            for name in parcel.found.modules - {"__main__"}:
                sys.modules.pop(name, None)
        for file in parcel.files:
            file.run()
        fit: Callable[..., Any] = pickle.loads(parcel.pickled)[0]
        if code_fingerprint(fit).digest not in (parcel.found.digest, parcel.identity):
            raise ValueError("imported afresh, its code or the values that it reads are different")
    except (Exception, SystemExit) as error:
        raise ValueError(f"{NOT_ON_WORKERS} ({explained(error)})") from None
    return fit
