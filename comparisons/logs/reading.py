"""Logged trajectories: reading them from CSV, NPZ or memory, checking them, and writing them."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.typing import ArrayLike

from comparisons.logs.probabilities import checked_log_prob, in_episode_order, merged_log_prob
from inference.support.arrays import Floats, Ints, batches, read_only
from inference.support.errors import TooLargeError
from inference.support.limits import Limits, format_bytes
from klcontrol.environment.recording import Recording
from klcontrol.model.problem import Problem, checked_problem
from klcontrol.policies.users.outputs import plain_numbers

_OPTIONAL = ("log_prob", "probabilities")
_MEMORY_PER_BYTE = 12  # peak memory of reading, for each byte of an unpacked file
_MEMORY_PER_NUMBER = 48  # peak memory of checking, for each number of the paths


@dataclass(frozen=True, eq=False)
class TrajectoryLog:
    """Checked episodes.

    Attributes
    ----------
    paths
        (episode, T+1, M, 2) cells in a stag hunt, else (episode, T+1, M) states.
    log_prob
        Each episode's log-probability under the policy that played it, if the log has them or
        the probabilities that they follow from.
    probabilities
        (episode, T, M, move) as logged, with blocked moves not merged, if the log has them.
    """

    paths: Ints
    log_prob: Floats | None
    probabilities: Floats | None = None

    def __repr__(self) -> str:
        extra = "" if self.log_prob is None else ", with log_prob"
        return f"TrajectoryLog({len(self.paths)} episodes{extra})"


def read_log(
    source: Any,
    problem: Problem,
    *,
    log_prob: ArrayLike | None = None,
    probabilities: ArrayLike | None = None,
) -> TrajectoryLog:
    """Read and check a log. An illegal move is an error that names its episode and step.

    Parameters
    ----------
    source
        A ``.csv``, ``.npz`` or ``.npy`` file, a data frame with the CSV's columns, an array
        shaped as ``solution.sample`` returns it, or an environment made with ``record=True``.
    log_prob
        Each episode's log-probability, with blocked moves counted toward staying.
    probabilities
        What the policy gave each agent's moves at each step, (episode, T, M, move). Blocked moves
        are merged here, and the result replaces any ``log_prob``. Either argument takes the place
        of what the source has.
    """
    checked_problem(problem, "a log", uncontrolled=True)
    given, limits = (log_prob, probabilities), Limits()
    if hasattr(type(source), "unwrapped"):
        if not hasattr(source.unwrapped, "log"):
            raise ValueError(
                f"a {type(source).__name__} keeps no log; pass the klcontrol environment within it"
            )
        source = source.unwrapped.log(problem)
    if isinstance(source, Recording):
        source = TrajectoryLog(source.paths, None, source.probabilities)
    if not isinstance(source, str | Path):
        return _checked(source, given, problem, limits)
    try:
        return _checked(_load(Path(source).expanduser(), limits), given, problem, limits)
    except UnicodeDecodeError:
        raise ValueError(f"{source}: not UTF-8 text; save it as CSV UTF-8") from None
    except ValueError as error:
        kind = TooLargeError if isinstance(error, TooLargeError) else ValueError
        raise kind(f"{source}: {error}") from None


def _load(path: Path, limits: Limits) -> Any:
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".tsv", ".txt", ".npz", ".npy"):
        raise ValueError("a log's name must end in .csv, .tsv, .txt, .npz or .npy")
    _check_size(path.stat().st_size, limits)
    if suffix not in (".npz", ".npy"):
        from comparisons.logs.tables import read_table

        return read_table(path)
    try:
        if suffix == ".npz":
            with ZipFile(path) as archive:
                _check_size(sum(member.file_size for member in archive.infolist()), limits)
        loaded = np.load(path)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            names = [name for name in loaded.files if name not in _OPTIONAL]
            if "paths" not in names and len(names) != 1:
                raise KeyError(names)
            paths = loaded["paths" if "paths" in names else names[0]]
            return TrajectoryLog(paths, loaded.get("log_prob"), loaded.get("probabilities"))
    except TooLargeError:
        raise
    except KeyError as error:
        raise ValueError(f"expected an array named 'paths', got {error}") from None
    except (BadZipFile, EOFError, MemoryError, ValueError, zlib.error):
        raise ValueError(f"not a whole {suffix} file of plain numeric arrays") from None


def _check_size(size: int, limits: Limits) -> None:
    limits.check(_MEMORY_PER_BYTE * size, f"reading {format_bytes(size)}", "log fewer episodes")


def _checked(
    source: Any, given: tuple[Any, Any], problem: Problem, limits: Limits
) -> TrajectoryLog:
    log, names = source if isinstance(source, TrajectoryLog) else TrajectoryLog(source, None), None
    if hasattr(source, "columns") or (isinstance(source, np.ndarray) and source.dtype.names):
        from comparisons.logs.tables import episodes_of

        paths, log_prob, probabilities, names = episodes_of(source, problem)
        log = TrajectoryLog(paths, log_prob, probabilities)
    one = (problem.horizon + 1, *problem.to_positions(problem.starts).shape)
    wanted = f"the paths must have shape (episodes, {', '.join(map(str, one))}), the start included"
    agents = [f"{problem.agent_noun}_{k}" for k in range(problem.n_agents)]
    try:
        positions = plain_numbers(log.paths, "the log", agents, range(problem.horizon + 1))
    except TooLargeError:
        raise
    except ValueError as error:
        raise ValueError(f"{wanted}; {error}") from None
    if not positions.size:
        raise ValueError("the log has no episodes")
    if positions.shape[1:] != one:
        raise ValueError(f"{wanted}; got {positions.shape}")
    limits.check(_MEMORY_PER_NUMBER * positions.size, "checking the log", "log fewer episodes")
    labels = names or range(len(positions))
    states = _states(positions, labels, problem)
    _check_moves(states, labels, problem)
    log_prob, probabilities = log.log_prob, log.probabilities
    if any(value is not None for value in given):
        log_prob = in_episode_order(given[0], "log_prob", names)
        probabilities = in_episode_order(given[1], "probabilities", names)
    if probabilities is not None:
        merged = merged_log_prob(probabilities, states, labels, problem, limits)
        log_prob, probabilities = map(read_only, merged)
    elif log_prob is not None and problem.uncontrolled:
        raise ValueError(
            "log_prob may or may not count the uncontrolled agents' moves; give each step's "
            "probabilities instead"
        )
    elif log_prob is not None:
        log_prob = read_only(checked_log_prob(log_prob, labels))
    return TrajectoryLog(read_only(problem.to_positions(states)), log_prob, probabilities)


def _states(positions: Any, labels: Sequence[Any], problem: Problem) -> Ints:
    if positions.dtype.kind == "b":
        raise ValueError("the log's positions must be whole numbers, got booleans")
    if len(problem.position_names) != len(problem.state_shape):  # only it knows their range
        return problem.to_states(positions)
    on_grid = len(problem.state_shape) > 1
    sizes = problem.state_shape if on_grid else problem.dynamics.n_states
    valid = (positions >= 0) & (positions < sizes)
    if positions.dtype.kind == "f":
        valid &= positions == np.rint(positions)
    if not valid.all():
        episode, t, agent = np.argwhere(~valid)[0, :3]
        place = (
            f"a cell of the {'×'.join(map(str, sizes))} grid" if on_grid else "one of its states"
        )
        raise ValueError(
            f"episode {labels[episode]!r}, step {t}: {problem.agent_noun} {agent} is at "
            f"{positions[episode, t, agent].tolist()}, which is not {place}"
        )
    return problem.to_states(positions)


def _check_moves(states: Ints, labels: Sequence[Any], problem: Problem) -> None:
    noun = problem.agent_noun
    if (elsewhere := np.argwhere(states[:, 0] != problem.starts)).size:
        episode, agent = elsewhere[0]
        found, start = (problem.describe(x[agent]) for x in (states[episode, 0], problem.starts))
        raise ValueError(
            f"episode {labels[episode]!r}, step 0: {noun} {agent} is at {found}, "
            f"but it starts at {start}"
        )
    for rows in batches(len(states), problem.horizon * problem.n_agents * problem.n_moves):
        legal = problem.passive.moves_between(states[rows, :-1], states[rows, 1:])[1]
        if not legal.all():
            episode, t, agent = np.argwhere(~legal)[0] + (rows.start, 0, 0)
            before, after = map(problem.describe, states[episode, t : t + 2, agent])
            raise ValueError(
                f"episode {labels[episode]!r}, step {t + 1}: {noun} {agent} makes an illegal "
                f"move, from {before} at t={t} to {after} at t={t + 1}"
            )


def write_log(
    path: str | Path,
    paths: ArrayLike,
    problem: Problem,
    *,
    log_prob: ArrayLike | None = None,
    probabilities: ArrayLike | None = None,
) -> None:
    """Check trajectories and write them as ``.csv`` or ``.npz``, by the file's name."""
    target = Path(path).expanduser()
    if target.suffix.lower() not in (".csv", ".npz"):
        raise ValueError(f"a log is written as .csv or .npz, got {str(path)!r}")
    log = read_log(paths, problem, log_prob=log_prob, probabilities=probabilities)
    if target.suffix.lower() == ".csv":
        from comparisons.logs.tables import table_of

        table_of(log.paths, log.log_prob, log.probabilities, problem).to_csv(target, index=False)
        return
    arrays: dict[str, Any] = {"paths": log.paths.astype(np.int32)}
    arrays |= {name: array for name in _OPTIONAL if (array := getattr(log, name)) is not None}
    with target.open("wb") as file:
        np.savez(file, **arrays)
