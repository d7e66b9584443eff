"""A saved policy: a zip archive of ``policy.json`` and ``theta.npy``, without pickle."""

import json
import os
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.lib import format as npy

from inference.support.arrays import Floats
from inference.support.errors import TooLargeError, unknown
from inference.support.files import atomic_write
from klcontrol.stag_hunt.files import MAX_FILE_BYTES
from klcontrol.stag_hunt.game import StagHunt
from policy_gradient.features.base import MAX_WEIGHTS, FeatureSet, checked_vision
from policy_gradient.learners.table import LEARNERS

FORMAT = "klcontrol policy"
VERSION = 1
_HEADER, _WEIGHTS = "policy.json", "theta.npy"
_FEATURE_SETS = {method.features.name: method.features for method in LEARNERS.values()}
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, RuntimeError, OSError)

_Policy = TypeVar("_Policy")


def _blocks(features: FeatureSet) -> list[list[Any]]:
    return [[name, list(shape)] for name, shape in features.blocks.items()]


def write_policy(
    path: str | os.PathLike[str], features: FeatureSet, theta: Floats, settings: Mapping[str, Any]
) -> None:
    """Write the file whole or not at all. Equal policies give equal bytes."""
    header = {
        "format": FORMAT,
        "version": VERSION,
        "features": features.name,
        "vision": features.vision,
        "blocks": _blocks(features),
        "game": features.game.to_dict() | {"name": features.game.name},
        "trained_with": dict(settings),
    }
    with atomic_write(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        with archive.open(_HEADER, "w") as member:
            member.write(json.dumps(header).encode())
        with archive.open(_WEIGHTS, "w") as member:
            npy.write_array(member, theta, version=(1, 0), allow_pickle=False)


def read_policy(
    path: str | os.PathLike[str], make: Callable[[FeatureSet, Floats, Mapping[str, Any]], _Policy]
) -> _Policy:
    """Check a file, and return ``make(features, theta, settings)``."""
    with Path(path).expanduser().open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                header = _read_header(archive)
                features = _features_of(header)
                return make(features, _read_weights(archive), dict(header["trained_with"]))
        except (*_DAMAGE, UnicodeDecodeError, json.JSONDecodeError) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(
                f"{os.fspath(path)}: not a saved policy, or a damaged one ({reason})"
            ) from None
        except ValueError as error:
            kind = TooLargeError if isinstance(error, TooLargeError) else ValueError
            raise kind(f"{os.fspath(path)}: {error}") from None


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
