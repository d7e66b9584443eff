"""Learned policies: a softmax over the legal moves, with logits θ·φ.

A saved policy is a zip archive of ``policy.json`` and ``theta.npy``, without pickle. Equal policies
give equal bytes.
"""

import json
import zipfile
import zlib
from collections.abc import Mapping
from functools import cached_property
from os import PathLike, fspath
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike

from inference.support.arrays import Floats, Ints, batches, read_only
from inference.support.errors import TooLargeError, unknown
from inference.support.files import atomic_write
from inference.support.logspace import log_softmax
from klcontrol.model.problem import Problem
from klcontrol.policies.protocol import Policy
from klcontrol.stag_hunt.files import MAX_FILE_BYTES
from klcontrol.stag_hunt.game import StagHunt
from policy_gradient.features.actions import actions_in
from policy_gradient.features.base import MAX_WEIGHTS, FeatureSet, checked_vision
from policy_gradient.learners.table import LEARNERS

MAX_WEIGHT = 1e100  # so that no sum of them overflows
FORMAT = "klcontrol policy"
VERSION = 1
_HEADER, _WEIGHTS = "policy.json", "theta.npy"
_FEATURE_SETS = {method.features.name: method.features for method in LEARNERS.values()}
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, RuntimeError, OSError)


class LearnedPolicy(Policy):
    """A policy from ``train`` or ``load_policy``.

    Attributes
    ----------
    theta
        The weights: (feature,), or for the ``natural`` learner (time, feature).
    trained_with
        The settings that ``train`` was given.
    """

    problem: StagHunt

    def __init__(
        self, features: FeatureSet, theta: ArrayLike, trained_with: Mapping[str, Any] | None = None
    ) -> None:
        weights = np.array(theta, np.float64, order="C")
        if weights.shape[features.timed :] != (features.size,) or not weights.size:
            wanted = f"(time, {features.size})" if features.timed else f"({features.size},)"
            raise ValueError(f"theta must have shape {wanted}, got {weights.shape}")
        if not (abs(weights) <= MAX_WEIGHT).all():
            raise ValueError(f"theta holds NaN, or a weight beyond ±{MAX_WEIGHT:g}")
        self.features, self.problem, self._theta = features, features.game, weights
        self.independent = features.independent
        self.trained_with = MappingProxyType(dict(trained_with or {}))

    @property
    def theta(self) -> Floats:
        return read_only(self._theta)

    @property
    def control(self) -> str:
        """``"centralized"`` or ``"distributed"``."""
        return "distributed" if self.independent else "centralized"

    @property
    def weights(self) -> dict[str, Floats]:
        """``theta`` cut into its named blocks, each in the shape of what it describes."""
        return self.features.split(self.theta)

    @cached_property
    def _tables(self) -> list[Floats]:
        return self.features.tables(self._theta)

    def log_moves(self, t: int, states: Ints) -> Floats:
        shape = (self.problem.n_agents, self.problem.n_moves) if self.independent else ()
        log_probs = np.empty((len(states), *(shape or [self.table_width])))
        # An action's terms take far more room than its probability.
        for rows in batches(len(states), 32 * self.table_width):
            actions = actions_in(self.features, np.array(states[rows], np.int64, order="C"))
            log_probs[rows] = log_softmax(actions.logits(self._tables[t])).reshape(
                -1, *log_probs.shape[1:]
            )
        return log_probs

    def for_problem(self, problem: Problem) -> Self:
        """Return the policy as it plays ``problem``. A distributed one plays any stag hunt."""
        if problem is self.problem:
            return self
        return type(self)(self.features.on(problem), self._theta, self.trained_with)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the policy for ``load_policy``. The file is replaced whole, or left as it was."""
        header = {
            "format": FORMAT,
            "version": VERSION,
            "features": self.features.name,
            "vision": self.features.vision,
            "blocks": _blocks(self.features),
            "game": self.problem.to_dict() | {"name": self.problem.name},
            "trained_with": dict(self.trained_with),
        }
        with (
            atomic_write(path) as file,
            zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive,
        ):
            with archive.open(_HEADER, "w") as member:
                member.write(json.dumps(header).encode())
            with archive.open(_WEIGHTS, "w") as member:
                npy.write_array(member, self._theta, version=(1, 0), allow_pickle=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.features, self._theta, dict(self.trained_with))

    def __repr__(self) -> str:
        method = self.trained_with.get("method", self.features.name)
        size = f"{self._theta.size:,} weights"
        return f"LearnedPolicy({self.control} {method}, {size}, {self.problem!r})"


def load_policy(path: str | PathLike[str], game: StagHunt | None = None) -> LearnedPolicy:
    """Load a policy that ``policy.save`` wrote. No code in the file is run.

    Parameters
    ----------
    game
        The game to play, if not the one that the policy was saved with. A game that the policy
        does not fit is refused.
    """
    with Path(path).expanduser().open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                header = _read_header(archive)
                features = _features_of(header)
                policy = LearnedPolicy(
                    features, _read_weights(archive), dict(header["trained_with"])
                )
        except (*_DAMAGE, UnicodeDecodeError, json.JSONDecodeError) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(
                f"{fspath(path)}: not a saved policy, or a damaged one ({reason})"
            ) from None
        except ValueError as error:
            kind = TooLargeError if isinstance(error, TooLargeError) else ValueError
            raise kind(f"{fspath(path)}: {error}") from None
    return policy if game is None else policy.for_problem(game)


def _blocks(features: FeatureSet) -> list[list[Any]]:
    return [[name, list(shape)] for name, shape in features.blocks.items()]


def _read_header(archive: zipfile.ZipFile) -> dict[str, Any]:
    if _HEADER not in archive.namelist():
        raise KeyError(_HEADER)
    if archive.getinfo(_HEADER).file_size > 5 * MAX_FILE_BYTES:
        raise TooLargeError(f"its {_HEADER} is larger than that of any game")
    header: dict[str, Any] = json.loads(archive.read(_HEADER))
    if header["format"] != FORMAT:
        raise ValueError(f"not a saved policy: its format is {header['format']!r:.80}")
    if header["version"] != VERSION:
        raise ValueError(
            f"the file has format version {header['version']!r:.20}, and this klcontrol reads "
            f"version {VERSION}; upgrade klcontrol to load it"
        )
    return header


def _features_of(header: dict[str, Any]) -> FeatureSet:
    if header["features"] not in _FEATURE_SETS:
        raise ValueError(unknown("feature set", header["features"], _FEATURE_SETS))
    game, vision = StagHunt(**header["game"]), checked_vision(header["vision"])
    features = _FEATURE_SETS[header["features"]](game, vision)
    if header["blocks"] != _blocks(features):
        raise ValueError("the file is damaged: its features do not match its game")
    return features


def _read_weights(archive: zipfile.ZipFile) -> Floats:
    if _WEIGHTS not in archive.namelist():
        raise KeyError(_WEIGHTS)
    with archive.open(_WEIGHTS) as member:
        npy.read_magic(member)
        shape, by_column, dtype = npy.read_array_header_1_0(member)
        if dtype.kind != "f" or by_column:
            raise ValueError(f"the weights must be floating-point numbers by row, got {dtype}")
        # Reading to the end checks the CRC. The declared shape is never allocated.
        content = member.read(8 * MAX_WEIGHTS + 1)
    if len(content) > 8 * MAX_WEIGHTS:
        raise TooLargeError(f"a policy has {MAX_WEIGHTS:,} weights at most")
    return np.frombuffer(content, dtype).reshape(shape)
