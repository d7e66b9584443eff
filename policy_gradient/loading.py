"""Policies from their weights, and from saved files."""

import json
import zipfile
import zlib
from collections.abc import Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from inference.support.arrays import Floats
from inference.support.errors import TooLargeError, unknown
from klcontrol.model.problem import Problem
from policy_gradient.features.base import Parametrisation, checked_vision
from policy_gradient.files import read_array, read_header, read_problem
from policy_gradient.itineraries.features import ItineraryFeatures
from policy_gradient.itineraries.policy import ItineraryPolicy, LearnedChains
from policy_gradient.learners.table import LEARNERS, Method
from policy_gradient.policy import Learned, LearnedPolicy

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, RuntimeError, OSError)


def learned_policy(
    features: Parametrisation, theta: Floats, trained_with: Mapping[str, Any]
) -> Learned:
    """Return the kind of policy that these features are for."""
    if not isinstance(features, ItineraryFeatures):
        return LearnedPolicy(features, theta, trained_with)
    kind = ItineraryPolicy if features.routes.is_stop.any() else LearnedChains
    return kind(features, theta, trained_with)


def load_policy(path: str | PathLike[str], game: Problem | None = None) -> Learned:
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
                header = read_header(archive)
                features = _features_of(header, read_problem(archive, header))
                theta = read_array(archive, "theta", "f")
                policy = learned_policy(features, theta, dict(header["trained_with"]))
        except (*_DAMAGE, UnicodeDecodeError, json.JSONDecodeError) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(
                f"{fspath(path)}: not a saved policy, or a damaged one ({reason})"
            ) from None
        except ValueError as error:
            kind = TooLargeError if isinstance(error, TooLargeError) else ValueError
            raise kind(f"{fspath(path)}: {error}") from None
    return policy if game is None else policy.for_problem(game)


def _features_of(header: dict[str, Any], problem: Problem) -> Parametrisation:
    kinds = {}
    form: Method | None
    for form in LEARNERS.values():
        while form:
            kinds[form.features.name], form = form.features, form.otherwise
    if header["features"] not in kinds:
        raise ValueError(unknown("feature set", header["features"], kinds))
    features = kinds[header["features"]](problem, checked_vision(header["vision"]))
    if [(name, tuple(shape)) for name, shape in header["blocks"]] != [*features.blocks.items()]:
        raise ValueError("the file is damaged: its features do not match its game")
    return features
