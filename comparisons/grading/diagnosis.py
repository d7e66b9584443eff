"""``diagnose``: at which steps and in which states a policy departs from p*."""

from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from comparisons.grading.methods.by_paths import score_listing, split_by_steps
from comparisons.grading.methods.by_samples import SampledScoring
from comparisons.grading.methods.by_states import beats_sampling, score_by_states
from comparisons.grading.methods.trajectories import Listing, all_trajectories
from comparisons.grading.reference import Given, reference_for
from comparisons.grading.score import Score, Visits
from comparisons.grading.scoring import as_score, checked_inputs
from inference.support.arrays import Floats, Ints, Rng, checked_count
from inference.support.errors import ZeroWeightError
from inference.support.limits import Limits
from klcontrol.model.problem import Problem, checked_problem
from klcontrol.policies.autoregressive import AutoregressivePolicy
from klcontrol.policies.protocol import Policy, TrajectoryDistribution, drawn, is_markov
from klcontrol.solvers.exact.policy import OptimalPolicy

_STYLE: Any = {"index": False, "float_format": "{:.4g}".format}
_DIRECTIONS = ("reverse", "forward")
_DRAWN_MOVES = 2000  # behind a marginal that would take a sum over joint moves


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """Where a policy's KL comes from. The tables are estimates unless ``score.exact``.

    Attributes
    ----------
    by_time
        Each step's part of both KLs. Steps after an infinite one may be NaN.
    states
        The joint states that contribute most to each direction, with their chance under the
        distribution that the KL averages over, and their part of it. For a policy with a memory,
        that is summed over the ways there, and ``past`` is the way that contributes most.
    moves
        For each of those states, each controlled agent's move probabilities, beside p*'s.
        If they agree, the fault is in how the agents coordinate. With a memory, they are those
        after the ``past`` of the state's first row.
    table_samples
        The trajectories behind these tables, or 0 if they are exact. Each needs p*'s moves, so
        they can be far fewer than the score's, and then add up to it only roughly.
    """

    score: Score
    by_time: pd.DataFrame
    states: pd.DataFrame
    moves: pd.DataFrame
    table_samples: int

    def summary(self) -> dict[str, Any]:
        tables = {name: getattr(self, name) for name in ("by_time", "states", "moves")}
        rows = {name: table.to_dict("records") for name, table in tables.items()}
        return self.score.summary() | rows | {"table_samples": self.table_samples}

    def _tables(self) -> dict[str, pd.DataFrame]:
        about = f" (sampled, {self.table_samples:,} trajectories)" if self.table_samples else ""
        moves = self.moves.assign(
            both=[
                f"{p:.3g} | {best:.3g}" for p, best in self.moves[["policy", "optimal"]].to_numpy()
            ]
        )
        index = list(moves.columns[:3])
        beside = moves.pivot_table("both", index, "move", "first", fill_value="", sort=False)
        return {
            f"KL by time step{about}": self.by_time,
            f"States that contribute most{about}": self.states,
            "Move probabilities there, policy | p*": beside.reset_index().rename_axis(columns=None),
        }

    def __repr__(self) -> str:
        parts = [
            f"{title}\n{table.to_string(max_colwidth=60, **_STYLE)}"
            for title, table in self._tables().items()
        ]
        return "\n\n".join([str(self.score), *parts])

    def _repr_html_(self) -> str:
        parts = [
            f"<h4>{escape(title)}</h4>{table.to_html(**_STYLE)}"
            for title, table in self._tables().items()
        ]
        return "".join([self.score._repr_html_(), *parts])


class _Tally:
    """Sums the parts of the KL by time, and keeps the states with the largest."""

    def __init__(self, horizon: int, top: int) -> None:
        self.by_time = {direction: np.zeros(horizon) for direction in _DIRECTIONS}
        self.largest: dict[str, dict[tuple[int, ...], Floats]] = {d: {} for d in _DIRECTIONS}
        self.worst: dict[tuple[Any, ...], tuple[float, Ints]] = {}  # of the paths to a state
        self._top = top

    def __call__(self, visits: Visits) -> None:
        self.by_time[visits.direction][visits.t] += visits.divergences.sum()
        states, shares, parts = visits.states, visits.shares, visits.divergences
        if np.ptp(shares) == 0 or visits.paths is not None:  # a state may be there many times
            states, which = np.unique(states, axis=0, return_inverse=True)
            shares, parts = (np.bincount(which.ravel(), v).astype(float) for v in (shares, parts))
        found = self.largest[visits.direction]
        kth = max(len(parts) - self._top, 0)
        rows = np.flatnonzero(parts >= np.partition(parts, kth)[kth])
        for row in rows[np.argsort(-parts[rows], kind="stable")[: self._top]]:
            key = (visits.t, *states[row].tolist())
            found[key] = found.get(key, 0.0) + np.array([shares[row], parts[row]])
            if visits.paths is not None:
                there = which.ravel() == row
                self._keep((visits.direction, *key), visits.paths[there], visits.divergences[there])

    def _keep(self, key: tuple[Any, ...], paths: Ints, parts: Floats) -> None:
        paths, which = np.unique(paths, axis=0, return_inverse=True)
        sums = np.bincount(which.ravel(), parts)
        if key not in self.worst or sums.max() > self.worst[key][0]:
            self.worst[key] = float(sums.max()), paths[sums.argmax()]

    def top(self, direction: str) -> list[tuple[tuple[int, ...], Floats]]:
        return sorted(self.largest[direction].items(), key=lambda item: -item[1][1])[: self._top]


def diagnose(
    policy: Any,
    problem: Problem,
    lam: float,
    *,
    log: bool = False,
    logits: bool = False,
    top: int = 5,
    samples: int | None = None,
    reference: Given = None,
    memory_limit: float | str | None = None,
    work_limit: float | None = None,
    rng: Rng = None,
) -> Diagnosis:
    """Split a policy's KL by time step, and find the ``top`` states of each direction.

    The other arguments are those of ``evaluate``. It needs p*'s moves, and so the exact solution.
    """
    checked_problem(problem, "a diagnosis", uncontrolled=True)
    generator, distribution = checked_inputs(policy, problem, log, logits, samples, rng)
    tally = _Tally(problem.horizon, checked_count("top", top))
    listing = None if is_markov(distribution) else all_trajectories(distribution)
    if listing is None and not isinstance(distribution, Policy):
        raise ValueError(
            "a diagnosis needs move probabilities in each state; this policy has only whole paths, "
            "and they are too many to list or come from Monte Carlo"
        )
    reference = reference_for(problem, lam, Limits(memory_limit, work_limit), reference)
    optimum, count = reference.required("a diagnosis").policy, 0
    if listing:
        measures = score_listing(listing, reference)
        split_by_steps(listing, optimum, tally)
    elif is_markov(distribution) and beats_sampling(distribution, optimum):
        measures = score_by_states(distribution, optimum, tally)
    else:
        scoring = SampledScoring(distribution, reference, generator, tally)
        measures, count = scoring.measures(samples), scoring.n_summed

    by_time = pd.DataFrame({"t": np.arange(problem.horizon)})
    for direction, parts in tally.by_time.items():
        # Past a move that one side never makes, the states after it were not all visited.
        unknown = (np.cumsum(np.isinf(parts)) > 0) & np.isfinite(parts)
        by_time[f"{direction}_kl"] = np.where(unknown, np.nan, np.maximum(parts, 0.0))
    states, moves = [], {}
    for direction in _DIRECTIONS:
        for (t, *state), (share, part) in tally.top(direction):
            where = np.array(state)
            path = tally.worst.get((direction, t, *state), (0.0, where[None]))[1]
            past = [problem.describe(path[:-1])] if tally.worst else []
            states.append((direction, t, problem.describe(where), share, max(part, 0.0), *past))
            if (t, *state) not in moves:
                own = _marginals(listing or distribution, t, path, not measures.samples, generator)
                moves[t, *state] = _moves_there(own, optimum, t, where)
    columns = ["direction", "t", "state", "probability", "kl", *(["past"] if tally.worst else [])]
    return Diagnosis(
        as_score(measures, distribution, reference),
        by_time,
        pd.DataFrame(states, columns=columns),
        pd.DataFrame(
            [row for rows in moves.values() for row in rows],
            columns=["t", "state", problem.agent_noun, "move", "policy", "optimal"],
        ),
        count,
    )


def _marginals(
    policy: TrajectoryDistribution | Listing,
    t: int,
    path: Ints,
    exact: bool,
    rng: np.random.Generator,
) -> Floats:
    """Each agent's move probabilities at the end of ``path``, (agent, move)."""
    if isinstance(policy, Listing):
        return policy.marginals_after(path)
    assert isinstance(policy, Policy)
    if is_markov(policy) and (exact or not isinstance(policy, AutoregressivePolicy)):
        return np.asarray(np.exp(policy.move_marginals(t, path[-1:])[0]))
    # The mean of an agent's conditionals, over the draws of those before it.
    count = 1 if policy.independent else min(_DRAWN_MOVES, policy.affordable_samples)
    paths, choose = np.tile(path, (count, 1, 1)), drawn(rng.random((count, path.shape[1])))
    step = policy.advance(t, paths[:, -1], choose, policy.memory_after(paths))
    return np.asarray(np.exp(step.details).mean(axis=0))


def _moves_there(
    ours: Floats, optimum: OptimalPolicy, t: int, state: Ints
) -> list[tuple[Any, ...]]:
    problem = optimum.problem
    try:
        best = np.exp(optimum.move_marginals(t, state[None])[0])
    except ZeroWeightError:  # a dead end, where p* has no move
        best = np.full_like(ours, np.nan)
    legal = np.argwhere(problem.passive.log_moves(state) > -np.inf).tolist()
    where = problem.describe(state)
    chosen = [(i, k) for i, k in legal if i not in problem.uncontrolled]
    return [(t, where, i, problem.move_name(k), ours[i, k], best[i, k]) for i, k in chosen]
