"""Exact scores from a list of trajectories: for policies that remember, or that take few paths."""

import numpy as np

from comparisons.grading.methods.by_samples import SampledScoring
from comparisons.grading.methods.estimated.scoring import EstimatedScoring
from comparisons.grading.methods.forbidden import first_forbidden
from comparisons.grading.methods.notes import never_made
from comparisons.grading.methods.trajectories import Listing, all_trajectories, trajectories_of
from comparisons.grading.reference import Reference
from comparisons.grading.score import MISSING, Measure, Measures, Observer, Visits, exact_measures
from inference.support.arrays import Floats, weighted
from klcontrol.policies.protocol import TrajectoryDistribution
from klcontrol.solvers.exact.policy import OptimalPolicy

_SOME_PATHS = "The forward KL is infinite: the policy never takes some of the paths that p* takes."


def score_by_paths(
    policy: TrajectoryDistribution, reference: Reference, insist: bool
) -> Measures | None:
    """Score a distribution exactly, if its trajectories are few enough."""
    if (listing := trajectories_of(policy, insist)) is None:
        return None
    if listing.complete or reference.kind is None:
        return score_listing(listing, reference)
    scoring = EstimatedScoring if reference.estimate else SampledScoring
    missed = scoring(policy, reference, np.random.default_rng(0)).missed_move()
    if missed or not reference.problem.payoffs.forbids:
        return score_listing(listing, reference, missed or _SOME_PATHS)
    # The paths that it leaves out may all be forbidden.
    everything = all_trajectories(policy, insist)
    return everything and score_listing(everything, reference)


def _divergence(log_p: Floats, log_other: Floats) -> float:
    possible = log_p > -np.inf
    gaps = log_p[possible] - log_other[possible]
    return np.inf if np.isinf(gaps).any() else float((np.exp(log_p[possible]) * gaps).sum())


def score_listing(listing: Listing, reference: Reference, missed: str = "") -> Measures:
    """``missed`` is the note on a path of p*'s that is not listed, if there is one."""
    problem, lam, (_, paths, log_p, _) = reference.problem, reference.lam, listing
    log_q, rewards = problem.passive.log_prob(paths), problem.payoffs.of_paths(paths)
    chances, notes, kls = np.exp(log_p), [], None
    reward = weighted(chances, rewards).sum()
    if (barred := np.where(rewards == -np.inf, log_p, -np.inf)).max() > -np.inf:
        reward = -np.inf
        notes.append(first_forbidden(problem, paths[barred.argmax()]))
    if reference.solution:
        best = reference.solution.policy
        log_best = log_q + best.without_luck(paths, rewards) / lam - best.start_value
        kls = _divergence(log_p, log_best), np.inf if missed else _divergence(log_best, log_p)
        if kls[1] == np.inf:
            row = np.where(log_p == -np.inf, log_best, -np.inf).argmax()
            notes.append(
                missed or never_made(f"the path {problem.describe(paths[row])}", log_best[row])
            )
    stag = MISSING
    if problem.reports_catches:
        caught = problem.payoffs.met(paths[:, -1]).any(axis=1)
        stag = Measure(min(1.0, float(chances[caught].sum())))
    measures = exact_measures(lam, kls, reward, _divergence(log_p, log_q), stag, notes)
    untaken = paths[(log_p == -np.inf) & (log_q + rewards > -np.inf)]
    if reference.estimate and (missed or len(untaken)):
        note = missed or never_made(f"the path {problem.describe(untaken[0])}")
        return measures._replace(forward_kl=Measure(np.inf), notes=(*notes, note))
    return measures


def split_by_steps(listing: Listing, optimum: OptimalPolicy, observe: Observer) -> None:
    """Report each step's part of both KLs, after each path so far that the policy can take."""
    order = np.lexsort(listing.paths.reshape(len(listing.paths), -1).T[::-1])
    paths, log_p = listing.paths[order], listing.log_p[order]
    after = np.stack([log_p, optimum.log_prob_states(paths)])
    for t in reversed(range(optimum.problem.horizon)):
        # Paths that agree up to time t lie side by side.
        new = np.append(True, (paths[1:, : t + 1] != paths[:-1, : t + 1]).any(axis=(1, 2)))
        firsts, paths = np.flatnonzero(new), paths[new, : t + 1]
        before = np.logaddexp.reduceat(after, firsts, axis=1)
        steps = after - np.nan_to_num(before, neginf=0.0)[:, new.cumsum() - 1]
        for k, direction in enumerate(("reverse", "forward")):
            made, never = steps[k] > -np.inf, steps[1 - k] == -np.inf
            gaps = np.subtract(steps[k], steps[1 - k], out=np.zeros(len(made)), where=made & ~never)
            parts = np.add.reduceat(np.where(made & never, np.inf, np.exp(after[k]) * gaps), firsts)
            if (rows := (before[0] > -np.inf) & (before[k] > -np.inf)).any():
                shares = np.exp(before[k, rows])
                observe(Visits(direction, t, paths[rows, -1], shares, parts[rows], paths[rows]))
        after = before
