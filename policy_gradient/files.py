"""The file of a saved policy: a zip archive of ``policy.json`` and arrays, without pickle.

``theta.npy`` holds the weights. A stag hunt stands in the header, by its keys. Any other problem
has arrays of its own: its dynamics, and the terms of its rewards. Equal policies give equal bytes.
"""

import json
import math
import zipfile
from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np
from numpy.lib import format as npy

from inference.support.errors import TooLargeError
from inference.support.files import atomic_write
from inference.support.limits import Limits
from klcontrol.model.dynamics import Dynamics
from klcontrol.model.move_terms import MoveTable, Separation
from klcontrol.model.problem import Problem
from klcontrol.model.terms import Quorums, Table
from klcontrol.stag_hunt.files import MAX_FILE_BYTES
from klcontrol.stag_hunt.game import StagHunt
from policy_gradient.terms import RewardTerms

FORMAT = "klcontrol policy"
VERSION = 1
_HEADER = "policy.json"
_TERMS: dict[str, Any] = {
    "own": Table,
    "moves": MoveTable,
    "tables": Table,
    "separations": Separation,
}


def write(
    path: str | PathLike[str], header: Mapping[str, Any], problem: Problem, theta: np.ndarray
) -> None:
    """Write the file whole, or leave it as it was."""
    described, arrays = _described(problem)
    with atomic_write(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        with archive.open(_HEADER, "w") as member:
            member.write(
                json.dumps({"format": FORMAT, "version": VERSION, **header, **described}).encode()
            )
        for name, array in {"theta": theta, **arrays}.items():
            with archive.open(f"{name}.npy", "w") as member:
                npy.write_array(member, np.array(array, order="C"), (1, 0), allow_pickle=False)


def _described(problem: Problem) -> tuple[dict[str, Any], dict[str, Any]]:
    """The problem's part of the header, and its arrays. The names of its states are not kept."""
    if isinstance(problem, StagHunt):
        return {"game": problem.to_dict() | {"name": problem.name}}, {}
    terms = RewardTerms.of(problem)
    parts: dict[str, Any] = {"dynamics": problem.dynamics, "quorums": terms.quorums}
    parts |= {f"{kind}/{k}": term for kind in _TERMS for k, term in enumerate(getattr(terms, kind))}
    described = {
        "name": str(problem.name),
        "starts": problem.starts.tolist(),
        "horizon": None if problem.endless else problem.horizon,
        "exits": [own.tolist() for own in problem.exits],
        "discount": problem.discount,
        "terms": {kind: len(getattr(terms, kind)) for kind in _TERMS},
    }
    arrays = {
        f"{name}/{key}": a for name, part in parts.items() for key, a in part._asdict().items()
    }
    return {"problem": described}, arrays


def read_header(archive: zipfile.ZipFile) -> dict[str, Any]:
    """Return the header, or say that this is no policy that can be read."""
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


def read_array(archive: zipfile.ZipFile, name: str, kinds: str = "fib") -> np.ndarray:
    """Return an array of one of these NumPy ``kinds``."""
    if (name := f"{name}.npy") not in archive.namelist():
        raise KeyError(name)
    Limits().check(2 * archive.getinfo(name).file_size, name, "it cannot be loaded here")
    with archive.open(name) as member:
        npy.read_magic(member)
        shape, by_column, dtype = npy.read_array_header_1_0(member)
        if dtype.kind not in kinds or by_column:
            wanted = "floating-point numbers" if kinds == "f" else "numbers"
            raise ValueError(f"{name} must hold {wanted} by row, got {dtype}")
        # Reading to the end checks the CRC. The declared shape is never allocated.
        return np.frombuffer(member.read(), dtype).reshape(shape).copy()


def read_problem(archive: zipfile.ZipFile, header: dict[str, Any]) -> Problem:
    """Return the problem that a policy was saved with."""
    if "problem" not in header:
        return StagHunt(**header["game"])

    def part(kind: Any, name: str) -> Any:
        return kind(*(read_array(archive, f"{name}/{key}") for key in kind._fields))

    described, dynamics = header["problem"], _checked(part(Dynamics, "dynamics"))
    lists = {
        name: [part(kind, f"{name}/{k}") for k in range(described["terms"][name])]
        for name, kind in _TERMS.items()
    }
    terms, horizon = RewardTerms(quorums=part(Quorums, "quorums"), **lists), described["horizon"]
    if exits := dict(enumerate(described["exits"])):
        # An exit keeps the first of its moves that stays, so the blocked ones must not seem to.
        dynamics.targets[dynamics.log_passive == -np.inf] = -1
    if len(described["starts"]) != len(dynamics.first_row):
        raise ValueError("the file is damaged: its starts do not match its dynamics")
    return Problem(
        dynamics,
        described["starts"],
        horizon or math.inf,
        terms.rewards(dynamics.n_states, timed=bool(horizon)),
        exits=exits or None,
        discount=described["discount"],
        name=described["name"],
    )


def _checked(dynamics: Dynamics) -> Dynamics:
    """Kernels trust these arrays, so they must not point outside each other."""
    first_row, n_states, row_start, targets, log_passive = dynamics
    sound = row_start[0] == 0 and row_start[-1] == len(targets) == len(log_passive)
    sound &= bool((np.diff(row_start) > 0).all() and (log_passive <= 0).all())
    for first, count in set(zip(first_row.tolist(), n_states.tolist(), strict=True)):
        own = targets[row_start[first] : row_start[first + count]]
        sound &= first >= 0 and count > 0 and bool(((own >= 0) & (own < count)).all())
    if not sound:
        raise ValueError("the file is damaged: its dynamics are not those of any problem")
    return dynamics
