"""What follows from the tables W_t by going forward in time: occupancy, moves and samples."""

from collections.abc import Iterator

import numpy as np

from inference.support.arrays import Bools, Floats, Ints, weighted
from inference.support.compiled import kernel, plain_int, share_jobs, subkernel, thread_count
from inference.support.logspace import exp_in_place, log_in_place, log_softmax
from klcontrol.policies.protocol import Choose, drawn
from klcontrol.solvers.exact.joint.recursion import Recursion
from klcontrol.solvers.exact.joint.stencil import Stencil
from klcontrol.solvers.exact.joint.swap_moves import decide_by_listing, log_masses_without_swaps
from klcontrol.solvers.exact.joint.tables import Table

_STRETCH = 1024
_SHARED_ENTRIES = 50_000
_u = np.uint64


def log_occupancies(recursion: Recursion) -> Iterator[Floats]:
    """Yield the log of p*'s chance to be in each joint state, at times 0 … T."""
    for t, before, _ in recursion.forward():
        yield log_softmax(before.logs() + recursion.arrival(t).logs()) if t else np.zeros(1)


def occupancies(recursion: Recursion, log_z: float) -> Iterator[tuple[int, Floats]]:
    """Yield the times 1 … T with p*'s chance to be in each joint state."""
    for t, before, _ in recursion.forward():
        if t:
            yield t, _chances(before, recursion.arrival(t), log_z)


def _chances(before: Table, ahead: Table, log_z: float) -> Floats:
    out, shift = np.empty(len(ahead.values)), before.shift + ahead.shift - log_z
    parts = thread_count() if len(out) > _SHARED_ENTRIES else 1

    def fill(part: int) -> None:
        own = slice(len(out) * part // parts, len(out) * (part + 1) // parts)
        first, second = before.values[own], ahead.values[own]
        _product(first, before.in_logs, second, ahead.in_logs, shift, out[own])

    share_jobs(fill, range(parts))
    out /= out.sum()  # at small λ, log Z is too large to normalise by
    return out


def log_move_masses(recursion: Recursion, log_z: float, wanted: Bools) -> Iterator[Floats]:
    """Yield for each step the log of p*'s chance to take each entry of the backward stencil.

    Only the entries of the agents that are ``wanted`` (step, agent) are filled in.
    """
    for agents, (t, _, here) in zip(wanted, recursion.forward(), strict=False):
        yield _log_masses(recursion, t, here, np.flatnonzero(agents).tolist(), log_z)


def _log_masses(
    recursion: Recursion, t: int, here: Table, agents: list[int], log_z: float
) -> Floats:
    space, matrices = recursion.space, recursion.matrices(t + 1)
    stencil, masses = matrices.logarithmic, np.full(len(matrices.logarithmic.weight), -np.inf)
    if matrices.swaps or not agents:
        for agent in agents:
            masses = np.maximum(masses, log_masses_without_swaps(recursion, t, here, agent))
        return np.asarray(masses - log_z)
    recursion.ahead(t)  # before the threads, which could not share that work
    here, shapes = here.logarithmic(), np.array([space.shapes[t], recursion.ahead_shape(t)])

    def fill(k: int) -> None:
        ahead = recursion.others_moved(t, agent := agents[k]).logarithmic()
        pre, rows = int(space.shapes[t, :agent].prod()), space.rows(agent, t)
        first, second = (
            table.values.reshape(pre, n, -1).swapaxes(0, 1).reshape(n, -1).copy()
            for table, n in zip((here, ahead), shapes[:, agent], strict=True)
        )
        _pair_sums(stencil, rows.start, first, second, here.shift + ahead.shift - log_z, masses)

    if space.counts[t] > _SHARED_ENTRIES:
        share_jobs(fill, range(len(agents)))
    else:
        for k in range(len(agents)):
            fill(k)
    return masses


def decide(
    recursion: Recursion, t: int, states: Ints, choose: Choose | None
) -> tuple[Ints, Floats]:
    """``Policy.decide`` in states within reach. Without ``choose``, each agent's own moves."""
    if recursion.matrices(t + 1).swaps:
        return decide_by_listing(recursion, t, states, choose)
    space, agents = recursion.space, np.arange(states.shape[1])
    targets, log_passive = space.problem.passive.moves(states)
    by_chance = list(space.problem.uncontrolled)
    if (payoffs := space.problem.payoffs).moves:
        paid = payoffs.move_rewards(t + 1, agents[:, None], states[..., None], targets)
        for agent in by_chance:
            means = weighted(np.exp(log_passive[:, agent]), paid[:, agent]).sum(axis=1)
            paid[:, agent] = means[:, None]
        log_passive = log_passive + paid / recursion.lam
    targets[:, by_chance] = states[:, by_chance, None]  # their moves are summed out already
    onward = space.places(targets.swapaxes(1, 2)).swapaxes(1, 2) * (log_passive > -np.inf)
    moves, log_probs = np.empty(states.shape, np.int64), np.empty(log_passive.shape)
    places, alone = (
        space.places(states),
        (recursion.others_moved(t, agent) for agent in range(len(agents))),
    )
    for agent, table in enumerate(recursion.partial_sums(t) if choose else alone):
        ahead = agents <= agent if choose else agents == agent
        shape = np.where(ahead, recursion.ahead_shape(t), space.shapes[t])
        strides, one = shape.prod() // shape.cumprod(), slice(agent, agent + 1)
        others = places @ (strides * (agents != agent))
        numbers = others[:, None] + onward[:, agent] * strides[agent]
        log_probs[:, agent] = log_softmax(log_passive[:, agent] + table.logs(numbers))
        if choose:
            moves[:, one] = choose(log_probs[:, one], slice(None), one)
            places[:, agent] = onward[np.arange(len(states)), agent, moves[:, agent]]
    return moves, log_probs


def draw_paths(recursion: Recursion, n: int, rng: np.random.Generator | None) -> Ints:
    """Draw paths of states (n, T+1, agent). Without ``rng``, take the largest term each time."""
    space, problem = recursion.space, recursion.space.problem
    paths = np.empty((n, problem.horizon + 1, problem.n_agents), np.int64)
    paths[:, 0], places = problem.starts, np.zeros((n, problem.n_agents), np.int64)
    for t in recursion.with_progress("Drawing paths", range(problem.horizon)):
        if (matrices := recursion.matrices(t + 1)).swaps:
            choose = _largest if rng is None else drawn(rng.random(places.shape))
            moves = decide_by_listing(recursion, t, paths[:, t], choose)[0]
            paths[:, t + 1] = problem.passive.step(paths[:, t], moves)
            places = np.ascontiguousarray(space.places(paths[:, t + 1]))
            continue
        shape, stencil = space.shapes[t].copy(), matrices.logarithmic
        for agent, table in enumerate(recursion.partial_sums(t)):
            shape[agent] = space.shapes[t + 1, agent]
            uniforms = np.full(n, -1.0) if rng is None else rng.random(n)
            strides = shape.prod() // shape.cumprod()
            _move(stencil, table.values, table.in_logs, strides, agent, uniforms, places)
        paths[:, t + 1] = space.row_state[places + space.first_row[:-1]]
    return paths


def _largest(log_probs: Floats, rows: slice, agents: slice) -> Ints:
    return np.asarray(log_probs.argmax(axis=-1))


@subkernel
def _copy_logs(values: Floats, first: int, count: int, in_logs: bool, out: Floats) -> None:
    for i in range(count):
        out[i] = values[_u(first + i)]
    log_in_place(out, 0 if in_logs else count)


@kernel
def _product(
    first: Floats, first_in_logs: bool, second: Floats, in_logs: bool, shift: float, out: Floats
) -> None:
    """Multiply two tables and exp(shift), by way of logarithms: their ranges may not add up."""
    a, b = np.empty(_STRETCH), np.empty(_STRETCH)
    for at in range(0, len(out), _STRETCH):
        count = min(_STRETCH, len(out) - at)
        _copy_logs(first, at, count, first_in_logs, a)
        _copy_logs(second, at, count, in_logs, b)
        for i in range(count):
            a[i] += b[i] + shift
        exp_in_place(a, count)
        for i in range(count):
            out[_u(at + i)] = a[i]


@kernel
def _pair_sums(
    stencil: Stencil, first_row: int, here: Floats, ahead: Floats, shift: float, masses: Floats
) -> None:
    """For each entry, its weight and the log of Σ exp(here[its row] + ahead[its column])."""
    terms = np.empty(here.shape[1])
    for place in range(len(here)):
        for e in range(stencil.start[first_row + place], stencil.start[first_row + place + 1]):
            if stencil.weight[e] > -np.inf:
                peak, total, column = -np.inf, 0.0, stencil.column[e]
                for i in range(len(terms)):
                    terms[i] = here[place, i] + ahead[column, i]
                    peak = terms[i] if terms[i] > peak else peak
                for i in range(len(terms)):
                    terms[i] -= peak
                exp_in_place(terms, plain_int(len(terms)))
                for i in range(len(terms)):
                    total += terms[i]
                masses[e] = stencil.weight[e] + peak + shift + np.log(total)


@kernel
def _move(
    stencil: Stencil,
    values: Floats,
    in_logs: bool,
    strides: Ints,
    agent: int,
    uniforms: Floats,
    places: Ints,
) -> None:
    """Move one agent in each row of ``places``. A negative uniform takes the largest term."""
    terms = np.empty(0)
    for k in range(len(places)):
        row, others = stencil.first_row[agent] + places[k, agent], 0
        for other in range(len(strides)):
            others += places[k, other] * strides[other] * (other != agent)
        first, count, best = stencil.start[row], stencil.start[row + 1] - stencil.start[row], 0
        if len(terms) < count:
            terms = np.empty(count)
        for i in range(count):
            terms[i] = values[others + stencil.column[first + i] * strides[agent]]
        log_in_place(terms, 0 if in_logs else count)
        for i in range(count):
            terms[i] += stencil.weight[first + i]
            best = i if terms[i] > terms[best] else best
        if uniforms[k] >= 0:
            peak, total = terms[best], 0.0
            for i in range(count):
                terms[i] -= peak
            exp_in_place(terms, count)
            for i in range(count):
                terms[i] = total = total + terms[i]
            best = 0
            while terms[best] <= uniforms[k] * total:
                best += 1
        places[k, agent] = stencil.column[first + best]
