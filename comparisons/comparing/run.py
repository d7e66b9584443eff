"""``compare``: grade methods and policies against p* across λ."""

import warnings
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from comparisons.comparing.own_learners import NOT_ON_WORKERS
from comparisons.comparing.request import GROWING, Request
from comparisons.comparing.results import Comparison, check_has_rows, gathered, stored_comparison
from comparisons.failures import failure_lines
from comparisons.grading.reference import BY_EXACT
from comparisons.grading.score import UNAVAILABLE
from comparisons.methods import Budget
from comparisons.problem_sources import load_problem
from comparisons.python_files import portable
from comparisons.run_folder import TABLE, RunFolder, open_run, versions
from comparisons.sweep import Outcome, SweepOptions, attempt_sweep
from comparisons.terminal import remark
from comparisons.text import plain
from inference.support.arrays import Rng
from inference.support.limits import Limits
from klcontrol import Problem


def compare(
    game: Problem | str | Path,
    lam: float | Iterable[float] | None = None,
    methods: str | Iterable[Any] | None = None,
    seeds: int = 10,
    *,
    policies: Mapping[str, Any] | None = None,
    learners: Mapping[str, Any] | None = None,
    log: bool = False,
    logits: bool = False,
    control: str = "centralized",
    iterations: int = 100,
    rollouts: int = 2000,
    learning_rate: float | None = None,
    vision: int | tuple[int, int] = 2,
    train_horizon: int | None = None,
    checkpoints: int = 1,
    samples: int | None = None,
    reference: str | None = None,
    memory_limit: float | str | None = None,
    work_limit: float | None = None,
    floors: bool | None = None,
    reverse_floors: bool = False,
    out: str | Path | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
    rng: Rng = 0,
) -> pd.DataFrame:
    """Grade methods, and your own policies and learners, against p*, at several λ and seeds.

    Parameters
    ----------
    game
        A ``StagHunt`` or ``Problem``, a preset's name, a game file or ``FILE.py:NAME``.
    lam
        One λ or several; by default 0.1, 0.2 … 2.0.
    methods
        Names of solvers (the methods of ``solve``, but for its independent check), ``passive``,
        and learners (the methods of ``train``), whose names may end in ``-distributed``. An item
        that is no string is a policy of your own.
    seeds
        How often each learner is trained at each λ. Other methods run once, and their row is
        repeated for every seed.
    policies
        Your own policies by name: callables, tables, built-in policies or their files.
    learners
        Your own learners by name: ``fit(game, lam, rng)``, or ``FILE.py:NAME``. Each is trained for
        every λ and seed, with ``rng`` a whole number below 2³¹. It returns a policy, or
        ``{step: policy}`` by the steps of the game that it had played.
    log, logits
        Whether your callables and tables, and your learners', hold log-probabilities, or logits.
    control
        The control of learners whose name does not say.
    iterations, rollouts, learning_rate, vision
        As in ``train``. The learning rate is for ``reinforce`` and ``ce`` only, and by default
        each learner has its own.
    train_horizon
        On an endless hunt, the horizon on which ``reinforce`` and ``ce`` are trained; by default
        the grid's rows plus its columns.
    checkpoints
        How many policies of each built-in learner are graded, evenly spaced over its training.
    samples, memory_limit, work_limit
        As in ``evaluate``.
    reference
        ``"exact"``, ``"monte-carlo"``, or ``"none"`` for costs without KLs. By default it is exact,
        unless no plan fits or the whole sweep would pass the work limit. One Monte Carlo run then
        serves all λ. A folder keeps to the kind that it has.
    floors
        Whether to add the floor of each method's policy class; by default only with ``out``.
    reverse_floors
        Whether to also search each class for its least reverse KL, which takes far longer.
    out, overwrite
        A folder for ``results.csv`` and ``report.html``. Work is saved there as it finishes, and a
        later call runs only the rows that the folder lacks. A folder with another game, budget or
        version, or with rows of a learner that has changed since, is refused, unless ``overwrite``.
    jobs, scheduler, progress
        Worker processes (by default one for each core), or a Dask scheduler's address; and
        whether to show progress.
    rng
        The seed. On one kind of CPU, a row depends on it and on its own method, λ and seed number,
        and on no other row. A Monte Carlo reference also depends on the λ that it is run with.

    Returns
    -------
    pandas.DataFrame
        A row for each method, λ and seed of this call, with the fields of ``Score``. A method that
        cannot fit the game has no rows: it is named in a warning, and in ``attrs["left_out"]``.
        Whatever raised is named in a warning too, and in ``attrs["failed"]``. Checkpoints add a
        row for each ``step``; the column ``final`` is then False for all but a run's last.
    """
    options = SweepOptions(jobs, scheduler, overwrite, progress)
    limits = Limits(memory_limit, work_limit)
    problem = load_problem(game) if isinstance(game, str | Path) else game
    budget = Budget(
        iterations,
        rollouts,
        learning_rate,
        vision,
        samples,
        limits,
        checkpoints,
        reference,
        train_horizon,
    )
    floors = out is not None if floors is None else floors
    request = Request(
        problem,
        lam,
        methods,
        seeds,
        budget,
        floors,
        rng,
        policies,
        log,
        control,
        learners,
        logits,
        reverse_floors,
    )
    comparison = run_request(request, out, options)
    for line in (*comparison.cautions(), *failure_lines(comparison.failed)):
        warnings.warn(line, stacklevel=2)
    return comparison.annotated_table()


def run_request(request: Request, out: str | Path | None, options: SweepOptions) -> Comparison:
    """Run a comparison. With ``out``, write the table and the report of all that is there."""
    settings = request.settings()
    opened = (
        nullcontext()
        if out is None
        else open_run(
            out, settings, overwrite=options.overwrite, growing=GROWING, objection=request.objection
        )
    )
    at_once = options.jobs is not None  # a deep learner's first run is too long for a trial
    with opened as folder:
        reported = folder is not None
        request.find_references(folder, remark if options.progress else lambda text: None)
        budget, options = _for_workers(request, replace(options, keep_going=True))
        # Users' policies stay in this process, as they may not survive pickling. They are scored
        # on every run, as their code or weights may have changed.
        own = attempt_sweep(
            request.policy_tasks(reported),
            folder,
            SweepOptions(jobs=1, progress=options.progress, keep_going=True),
            title="Your policies",
            provisional=partial(_can_be_scored_again, request),
        )
        lams = [lam for asked in folder.requests for lam in asked["lam"]] if folder else []
        ours = attempt_sweep(
            portable(request.tasks(budget, lams), request.problem),
            folder,
            options,
            title="Comparing",
            warm_up=partial(request.warm_up, reported, options.workers),
            provisional=request.is_provisional,
        )
        trained = _train_own(request, budget, folder, options, at_once)
        results = own.results | ours.results | trained.results
        failed = own.failed | ours.failed | trained.failed
        comparison = gathered([settings], results, failed, versions()["klcontrol"])
        check_has_rows(comparison)
        if folder is not None:
            from comparisons.comparing.report import write_report

            folder.write_table(TABLE, (everything := stored_comparison(folder)).table)
            write_report(everything, folder)
            comparison.failed.update(folder.not_shown)
    return comparison


def _train_own(
    request: Request, budget: Budget, folder: RunFolder | None, options: SweepOptions, at_once: bool
) -> Outcome:
    """Train the user's learners on workers, and here those that cannot run there."""
    if not (tasks := portable(request.learner_tasks(budget, bool(folder)), request.problem)):
        return Outcome({}, {})
    sweep = partial(attempt_sweep, title="Your learners", provisional=request.gains_optimum)
    try:
        results, failed = sweep(tasks, folder, options, trial=not at_once)
        if kept := [key for key, reason in failed.items() if reason.startswith(NOT_ON_WORKERS)]:
            for name, reason in {key.rsplit("|", 2)[0]: failed.pop(key) for key in kept}.items():
                warnings.warn(f"{plain(name)} is trained in this process: {reason}", stacklevel=4)
            here = replace(options, jobs=1, scheduler=None)
            more = sweep({key: tasks[key] for key in kept}, folder, here)
            results, failed = results | more.results, failed | more.failed
    finally:
        for learner in request.learners.values():
            learner.remember()
    return Outcome(results, failed)


def _can_be_scored_again(request: Request, row: Mapping[str, Any]) -> bool:
    """A row that has its KLs is not given up for one that a lower limit leaves without them."""
    return row["reverse_kl_kind"] == UNAVAILABLE or request.references.available


def _for_workers(request: Request, options: SweepOptions) -> tuple[Budget, SweepOptions]:
    """Settle the memory limit for all local workers, and start no more than fit within it."""
    budget, jobs = request.budget, options.workers
    if options.scheduler is not None:
        # A copy has not read this machine's default, so each Dask worker reads its own.
        return replace(budget, limits=replace(budget.limits)), options
    limits = replace(budget.limits, memory_limit=budget.limits.memory)
    solves = request.references.kind == BY_EXACT or BY_EXACT in request.methods
    if solves and (exact := request.references.exact_plan) is not None:
        # A worker may hold the p* that it scores against, and a solution of its own.
        jobs = max(1, min(jobs, int(limits.memory // (2 * exact.memory + 1))))
    return replace(budget, limits=limits), replace(options, jobs=jobs)
