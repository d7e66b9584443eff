"""Where a policy's hunters are over time, beside where p*'s are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from comparisons.grading.by_states import joint_states_fit, score_by_states
from comparisons.grading.reference import Reference, reference_for
from comparisons.grading.scoring import checked_inputs
from comparisons.grading.shared import Visits
from inference.support.arrays import Floats, Ints, Rng, batches, checked_count, read_only
from inference.support.limits import Limits
from klcontrol import Policy, Problem, StagHunt, TrajectoryDistribution
from klcontrol.policies.chains import ChainPolicy
from klcontrol.solvers.exact.policy import OptimalPolicy
from klcontrol.solvers.exact.solution import ExactSolution
from klcontrol.solvers.solution import Solution

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DEFAULT_TIMES, _MOST_TIMES = 5, 12
_QUICK_TERMS = 2e7  # past this many joint moves in all, a picture is not worth the wait


@dataclass(frozen=True, eq=False)
class Occupancy:
    """Each agent's distribution over states, shaped as ``Solution.marginals``.

    Attributes
    ----------
    samples
        The trajectories behind ``policy``, or 0 if it is exact. ``optimal`` always is.
    """

    policy: Floats
    optimal: Floats
    samples: int

    def __repr__(self) -> str:
        return f"Occupancy(shape {self.policy.shape}, {self.kind})"

    @property
    def kind(self) -> str:
        return f"{self.samples:,} samples" if self.samples else "exact"


def occupancy_of(
    policy: Any,
    problem: Problem,
    lam: float,
    *,
    log: bool = False,
    samples: int | None = None,
    reference: Solution | Reference | None = None,
    memory_limit: float | str | None = None,
    work_limit: float | None = None,
    rng: Rng = None,
) -> Occupancy:
    """Return the marginals of a policy and of p*. The arguments are those of ``evaluate``.

    The policy's are exact where that is quick, and are otherwise sampled.
    """
    generator, played = checked_inputs(policy, problem, log, samples, rng)
    best = reference_for(problem, lam, Limits(memory_limit, work_limit), reference).required()
    optimal = best.marginals
    best.limits.check(3.0 * optimal.nbytes, "the occupancy maps", "use a smaller game")
    if isinstance(played, OptimalPolicy):
        return Occupancy(ExactSolution(played.shared, played.lam).marginals, optimal, 0)
    if isinstance(played, ChainPolicy):
        return Occupancy(played.reach.spread(played.node_probabilities), optimal, 0)
    marginals = np.zeros((*optimal.shape[:2], optimal[0, 0].size))
    quick = best.policy.shared.joint.step_terms.sum() <= _QUICK_TERMS
    if isinstance(played, Policy) and quick and joint_states_fit(best.policy):
        count = 0
        _propagate(played, best.policy, marginals)
    else:
        count = samples or played.affordable_samples
        for t, states in _sampled_states(played, count, generator):
            _add(marginals[t], states, np.array(1 / count))
    return Occupancy(read_only(marginals.reshape(optimal.shape)), optimal, count)


def _add(marginals: Floats, states: Ints, chances: Floats) -> None:
    """Add the chances of states (..., agent) to marginals (agent, state)."""
    np.add.at(marginals, (np.arange(len(marginals)), states), chances)


def _sampled_states(
    policy: TrajectoryDistribution, count: int, rng: np.random.Generator
) -> Iterator[tuple[int, Ints]]:
    for rows in batches(count, policy.problem.horizon * policy.problem.n_agents):
        yield from enumerate(policy.sample_states(rows.stop - rows.start, rng).swapaxes(0, 1))


def _propagate(policy: Policy, optimum: OptimalPolicy, marginals: Floats) -> None:
    problem = optimum.problem

    def observe(visits: Visits) -> None:
        if visits.direction != "reverse":
            return
        _add(marginals[visits.t], visits.states, visits.shares[:, None])
        if visits.t == problem.horizon - 1:  # the last states are never visited, only arrived at
            moves = policy.marginals(visits.t, problem.to_positions(visits.states))
            chances = moves * visits.shares[:, None, None]
            targets = problem.passive.moves(visits.states)[0]
            _add(marginals[-1], targets.swapaxes(1, 2), chances.swapaxes(1, 2))

    score_by_states(policy, optimum, observe)


def plot_occupancy(
    policy: Any,
    game: StagHunt,
    lam: float,
    *,
    times: Sequence[int] | None = None,
    hunter: int | None = None,
    log: bool = False,
    samples: int | None = None,
    reference: Solution | Reference | None = None,
    memory_limit: float | str | None = None,
    work_limit: float | None = None,
    rng: Rng = None,
) -> "Figure":
    """Draw the expected number of hunters on each cell: the policy in one row, p* below it.

    Parameters
    ----------
    times
        Up to twelve steps to show; by default up to five, ending at the horizon.
    hunter
        Show this hunter alone. The other arguments are those of ``evaluate``.
    """
    if not isinstance(game, StagHunt):
        raise ValueError("plot_occupancy draws a stag hunt; occupancy_of takes any problem")
    evenly = np.linspace(game.horizon, 1, min(game.horizon, _DEFAULT_TIMES)).round()[::-1]
    shown = [
        checked_count("a time", t, 0) for t in (evenly.astype(int) if times is None else times)
    ]
    if not 1 <= len(shown) <= _MOST_TIMES or max(shown) > game.horizon:
        raise ValueError(
            f"times must be 1 to {_MOST_TIMES} steps up to {game.horizon}, got {shown}"
        )
    if hunter is not None and checked_count("hunter", hunter, 0) >= game.n_agents:
        raise ValueError(f"hunters are 0 to {game.n_agents - 1}, got {hunter}")
    found = occupancy_of(
        policy,
        game,
        lam,
        log=log,
        samples=samples,
        reference=reference,
        memory_limit=memory_limit,
        work_limit=work_limit,
        rng=rng,
    )
    whose = slice(None) if hunter is None else slice(hunter, hunter + 1)
    maps = np.array(
        [[m[t, whose].sum(axis=0) for t in shown] for m in (found.policy, found.optimal)]
    )
    rows = [f"policy\n({found.kind})", f"p* at λ = {lam:g}\n(exact)"]
    scale = "expected hunters" if hunter is None else f"probability of hunter {hunter}"
    return _draw(game, maps, shown, rows, scale)


def _draw(game: StagHunt, maps: Floats, times: list[int], rows: list[str], scale: str) -> "Figure":
    from matplotlib import pyplot
    from matplotlib.colors import LinearSegmentedColormap, PowerNorm

    from comparisons.plots.grid import outline_prey, plot_board
    from comparisons.plots.style import PAGE_WIDTH, paper_style

    side = min(2.2, (PAGE_WIDTH - 1.2) / min(len(times), _DEFAULT_TIMES))
    size = (
        side * len(times) + 1.2,
        2 * side * np.clip(game.shape[0] / game.shape[1], 0.5, 2) + 0.5,
    )
    figure = pyplot.figure(figsize=size, layout="constrained")
    # The square root keeps thinly spread hunters visible beside a certain cell.
    norm = PowerNorm(0.5, 0, maps.max())
    colors = LinearSegmentedColormap.from_list("occupancy", ["white", "#a6dba0", "#1b7837"])
    with paper_style():
        axes = figure.subplots(2, len(times), squeeze=False)
        for (row, column), ax in np.ndenumerate(axes):
            outline_prey(game, plot_board(game, ax))
            open_cells = np.ma.masked_array(maps[row, column], ~game.is_open)
            image = ax.imshow(open_cells, cmap=colors, norm=norm, interpolation="none")
            ax.set_title("" if row else f"t = {times[column]}")
            ax.set_ylabel("" if column else rows[row])
        figure.colorbar(image, ax=axes, label=scale, shrink=0.8, pad=0.02)
        if game.hares or game.stags:
            prey = axes[0, 0].get_legend_handles_labels()
            figure.legend(*prey, loc="outside lower center", ncols=2, frameon=False)
    return figure
