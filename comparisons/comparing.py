"""``compare``: grade methods and policies against p* across λ."""

import warnings
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from comparisons.contest import TRANSITION, Contest, checked_contest, floor_key
from comparisons.methods import Budget
from comparisons.run_folder import open_run
from comparisons.sweep import SweepOptions, run_sweep
from inference.arrays import Rng
from inference.errors import TooLargeError
from inference.memory import memory_limit_bytes
from klcontrol import Problem, StagHunt

_METHOD_COLUMNS = ("seconds", "converged", "iterations", "log_z", "log_z_kind", "train_rng")
_TYPES = {"converged": "boolean", "iterations": "Int64", "train_rng": "Int64"}
_MAY_BE_EMPTY = ("reverse_kl", "forward_kl", "stag_probability")


@dataclass(frozen=True, eq=False)
class Comparison:
    """A finished comparison: its table, and what a report shows beside it."""

    contest: Contest
    table: pd.DataFrame
    left_out: dict[str, str]  # method -> reason
    transition: dict[str, Any] | None
    pictures: dict[tuple[str, float], dict[str, Any]]  # (method, λ) -> trajectories


def compare(
    game: Problem | str | Path,
    lam: float | Iterable[float] | None = None,
    methods: str | Iterable[Any] | None = None,
    seeds: int = 10,
    *,
    policies: Mapping[str, Any] | None = None,
    log: bool = False,
    control: str = "centralized",
    iterations: int = 100,
    rollouts: int = 2000,
    learning_rate: float | None = None,
    vision: int | tuple[int, int] = 2,
    samples: int | None = None,
    memory_limit: float | str | None = None,
    work_limit: float | None = None,
    floors: bool | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
    rng: Rng = 0,
) -> pd.DataFrame:
    """Grade methods and your own policies against p*, at several λ and seeds.

    Parameters
    ----------
    game
        A ``StagHunt`` or ``Problem``, a preset's name or a game file.
    lam
        One λ or several; by default 0.1, 0.2 … 2.0.
    methods
        Any of ``exact``, ``bp``, ``bp-coordinated``, ``passive``, ``reinforce``, ``ce`` and
        ``natural``; a learner's name may end in ``-distributed``. An item that is no string is a
        policy of your own.
    seeds
        How often each learner is trained at each λ. Other methods run once, and their row is
        repeated for every seed.
    policies, log
        Your own policies by name: callables, tables, built-in policies or their files. ``log``
        declares that the callables and tables hold log-probabilities.
    control
        The control of learners whose name does not say.
    iterations, rollouts, learning_rate, vision
        As in ``train``. The learning rate is for ``reinforce`` and ``ce`` only.
    samples, memory_limit, work_limit
        As in ``evaluate``.
    floors
        Whether to add the floor of each method's policy class; by default only with ``out``.
    out, overwrite
        A folder for ``results.csv`` and ``report.html``. Work is saved there as it finishes, and
        the same call resumes. A folder with a different run is refused, unless ``overwrite``.
    jobs, scheduler, progress
        Worker processes (by default one for each core), or a Dask scheduler's address; and
        whether to show progress.
    rng
        The seed. A row depends on it and on its own method, λ and seed number, and on no other.

    Returns
    -------
    pandas.DataFrame
        A row for each method, λ and seed, with the fields of ``Score``. A method that cannot fit
        the game has no rows: it is named in a warning, and in ``attrs["left_out"]``.
    """
    options = SweepOptions(jobs, scheduler, overwrite, progress)
    contest = checked_contest(
        StagHunt.load(game) if isinstance(game, str | Path) else game,
        lam,
        methods,
        seeds,
        policies=policies,
        log=log,
        control=control,
        budget=Budget(
            iterations, rollouts, learning_rate, vision, samples, memory_limit, work_limit
        ),
        floors=out is not None if floors is None else floors,
        rng=rng,
    )
    comparison = run_contest(contest, out, options)
    for method, reason in comparison.left_out.items():
        warnings.warn(f"{method} is left out: {reason}", stacklevel=2)
    return comparison.table


def run_contest(contest: Contest, out: str | Path | None, options: SweepOptions) -> Comparison:
    """Run a comparison, and with ``out`` write its table and report there."""
    opened = (
        nullcontext()
        if out is None
        else open_run(out, contest.settings(), overwrite=options.overwrite)
    )
    with opened as folder:
        reported = folder is not None
        # Users' policies stay in this process, as they may not survive pickling. They are never
        # taken from the folder, as their code or weights may have changed.
        here = SweepOptions(jobs=1, progress=options.progress)
        results = run_sweep(contest.policy_tasks(reported), None, here, title="Your policies")
        shared, options = _sharing_memory(contest, options)
        warm_up = partial(contest.warm_up, reported)
        tasks = shared.tasks(reported)
        results |= run_sweep(tasks, folder, options, title="Comparing", warm_up=warm_up)
        comparison = _gathered(contest, results)
        if folder is not None:
            from comparisons.comparison_report import write_report

            folder.write_table("results.csv", comparison.table)
            write_report(comparison, folder)
    return comparison


def _sharing_memory(contest: Contest, options: SweepOptions) -> tuple[Contest, SweepOptions]:
    """Settle the memory limit for all local workers, and start no more than fit within it."""
    if options.scheduler is not None:
        return contest, options
    limit = memory_limit_bytes(contest.budget.memory_limit)
    budget, jobs = replace(contest.budget, memory_limit=limit), options.workers
    if (exact := contest.exact_plan) is not None:
        # A worker may hold the p* that it scores against, and a solution of its own.
        jobs = max(1, min(jobs, int(limit // (2 * exact.memory + 1))))
    return replace(contest, budget=budget), replace(options, jobs=jobs)


def _gathered(contest: Contest, results: dict[str, Any]) -> Comparison:
    rows, left_out, pictures = [], {}, {}
    for method in (*contest.methods, *contest.policies):
        policy_class = contest.floor_class(method)
        for lam in contest.lams:
            beside = results[floor_key(policy_class, lam)] if policy_class else {}
            for seed in range(contest.seeds):
                row = dict(results[contest.key(method, lam, seed)])
                if "left_out" in row:
                    left_out[method] = row["left_out"]
                    continue
                if picture := row.pop("picture", None):
                    pictures[method, lam] = picture
                own = {column: row.pop(column, None) for column in _METHOD_COLUMNS}
                rows.append({"method": method, "lam": lam, "seed": seed} | row | own | beside)
    if not rows:
        reasons = "; ".join(f"{method}: {reason}" for method, reason in left_out.items())
        raise TooLargeError(f"no method fits. {reasons}")
    numbers = [name + suffix for name in _MAY_BE_EMPTY for suffix in ("", "_se")]
    table = pd.DataFrame(rows).astype(_TYPES | dict.fromkeys([*numbers, "seconds", "log_z"], float))
    table.attrs["left_out"] = left_out
    return Comparison(contest, table, left_out, results.get(TRANSITION), pictures)
