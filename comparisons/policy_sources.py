"""Users' policies, as named on a command line or handed to ``evaluate`` or ``compare``."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from comparisons.python_files import named_in_file
from klcontrol.model.problem import Problem
from klcontrol.policies.adapters import as_policy
from klcontrol.policies.protocol import TrajectoryDistribution

_FINGERPRINT_PATHS = 16  # stored runs hold fingerprints, so this must not change


def load_source(source: str | Path) -> Any:
    """Load ``FILE.py:NAME``, a ``.npy`` table or a saved policy. A ``.py`` file is run."""
    file, colon, name = str(source).rpartition(":")
    if not (colon and file.lower().endswith(".py")):
        file, name = str(source), ""
    path = Path(file).expanduser()
    if not path.is_file():
        raise FileNotFoundError(
            f"there is no policy file {file!r}; give FILE.py:NAME, a saved policy or a .npy table"
        )
    if path.suffix.lower() == ".py":
        return named_in_file(path, name or "policy")
    if path.suffix.lower() != ".npy":
        from policy_gradient import load_policy

        return load_policy(path)
    try:
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError):
        raise ValueError(f"{file!r} is not an array of numbers saved by numpy.save") from None


def source_name(source: Any) -> str:
    """Name a policy that was given no name: after its file, or as Python names it."""
    if isinstance(source, str | Path):
        return Path(source).name
    return str(getattr(source, "__name__", type(source).__name__))


def labelled_sources(texts: Iterable[str]) -> dict[str, str]:
    """Read arguments of the form ``[LABEL=]SOURCE``. A source without a label keeps its name."""
    sources = {}
    for text in texts:
        label, _, source = text.rpartition("=")
        if not label or Path(text).is_file() or Path(text.rpartition(":")[0]).is_file():
            label, source = source_name(text), text
        if label in sources:
            raise ValueError(f"two policies are named {label!r}; give them as LABEL={source}")
        sources[label] = source
    return sources


def user_policy(
    source: Any, problem: Problem, log: bool = False, logits: bool = False
) -> TrajectoryDistribution:
    """Return a callable, table, built-in policy or file as a policy for the problem."""
    loaded = load_source(source) if isinstance(source, str | Path) else source
    return as_policy(loaded, problem, log=log, logits=logits)


def fingerprint(policy: TrajectoryDistribution) -> str:
    """Identify a policy by how it plays. This also brings a faulty one to light early."""
    paths = policy.sample_states(_FINGERPRINT_PATHS, np.random.default_rng(0))
    log_probs = policy.log_prob_states(paths).round(4) + 0.0
    return hashlib.sha256(paths.tobytes() + log_probs.tobytes()).hexdigest()[:16]
