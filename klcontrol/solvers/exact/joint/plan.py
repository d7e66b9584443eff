"""The plan for the recursion over joint states."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from inference.support.arrays import Bools, Floats, Ints
from inference.support.compiled import thread_count
from inference.support.errors import check_log_z
from inference.support.limits import Limits
from klcontrol.model.joint_states import JointSpace
from klcontrol.model.problem import Problem
from klcontrol.policies.protocol import Choose
from klcontrol.solvers.exact.joint.chance import ChanceRecursion
from klcontrol.solvers.exact.joint.forward import decide, draw_paths
from klcontrol.solvers.exact.joint.recursion import Recursion
from klcontrol.solvers.exact.joint.stencil import WIDTH
from klcontrol.solvers.exact.joint.transitions import Transitions
from klcontrol.solvers.exact.plan import Plan

# A term costs 1/15 of a unit in plain doubles and 1 in logarithms, and a plan serves every λ.
_TERM_PRICE = 1 / 6
_SETUP_PRICE, _STEP_PRICE = 3e5, 2e4  # spent in Python, mostly by the passes forward
_SWAP_PRICE = 1.5  # of a term of a step that forbids swaps, against one that allows them
_WORKING_TABLES = 6  # what a pass forward holds at once, beside the checkpoints
_BYTES_PER_MOVE, _BYTES_PER_PLACE = 42, 120  # the matrices, both ways and in both forms
_BYTES_PER_EDGE = 250  # the list of edges, their entries, and weights at λ
_BYTES_PER_ARRAY, _SCRATCH_BYTES = 250, 2**20  # an array's own; a thread's, for a large table
_MARGINALS_SHARE = 1 / 4  # of the memory limit; larger marginals are computed when asked for
_ALL_KEPT_BYTES = 2**28  # up to here, no table is computed twice
_FREELY_KEPT_BYTES = 2**22  # up to here, log Z keeps its tables in case they are wanted


class JointPlan(Plan):
    """From ``starts`` (batch, agent) at time ``now``; by default, from the start."""

    order_name = "joint states"
    _kind, _more_terms, _more_tables = Recursion, 0, 0

    def __init__(
        self, problem: Problem, limits: Limits, now: int = 0, starts: Ints | None = None
    ) -> None:
        super().__init__(problem, limits)
        self.space = space = JointSpace(problem, now, starts)
        self._all_bytes = 8 * float(space.counts[now + 1 :].sum())
        if (largest := float(space.counts[-1])) == math.inf:
            return
        rows = space.row_state + problem.dynamics.first_row[space.row_agent]
        moves = problem.dynamics.row_start[rows + 1] - problem.dynamics.row_start[rows]
        padded = np.add.reduceat(-(-moves // WIDTH) * WIDTH, space.first_row[:-1])
        self.degrees: Floats = padded / space.shapes[-1]  # each agent's, on average
        steps, counts = problem.horizon - now, space.counts[now + 1 :]
        self.largest_clique = largest * float(self.degrees.max())
        terms = counts.sum() * (self.degrees.sum() + self._more_terms)
        blocks = 0.0
        if swapless := [term for term in problem.payoffs.separations if term.swaps]:
            scored = np.any([term.scored[now + 1 :] for term in swapless], axis=0)
            pairs = np.zeros((problem.n_agents,) * 2, np.bool_)
            for term in swapless:
                pairs[np.ix_(term.agents, term.agents)] = True
            growth, blocks = _swap_blocks(space, pairs, moves)
            terms += counts[scored].sum() * (_SWAP_PRICE * growth - 1) @ self.degrees
        self.work = float(_TERM_PRICE * terms + _SETUP_PRICE + _STEP_PRICE * steps)

        # Scratch for two slabs on each thread, the rewards by row, and those by joint kind.
        beside = 2 * thread_count() / space.shapes[-1, 0] + 4 / space.shapes[-1, -1]
        beside += self._more_tables
        working = 8 * largest * (max(_WORKING_TABLES, problem.n_agents + 2) + beside)
        working += 24.0 * self.transitions.rewards.n_kinds.prod(dtype=float)
        working += min(_SCRATCH_BYTES, 32 * largest) * thread_count()
        working += _BYTES_PER_MOVE * float(padded.sum()) + 8.0 * space.lookup_size
        working += _BYTES_PER_PLACE * float(space.first_row[-1])
        if problem.payoffs.on_moves:
            working += (_BYTES_PER_EDGE + 32 * problem.n_agents) * float(padded.sum())
            working += 8 * (blocks + 2 * largest) * thread_count()
        marginals = float((8.0 * space.shapes + _BYTES_PER_ARRAY).sum())
        self.keeps_marginals = limits.fits(marginals / _MARGINALS_SHARE)
        self.spares_marginals = marginals > _ALL_KEPT_BYTES  # until one is asked for
        working += marginals * self.keeps_marginals
        wanted = steps if self._all_bytes <= _ALL_KEPT_BYTES else 2 * math.isqrt(steps) + 1
        self._capacity = 1 if starts is not None else wanted
        if not limits.fits(working + min(8 * largest * self._capacity, self._all_bytes)):
            # Each halving of the checkpoints below 2√T costs about one pass more.
            fewest = min(self._capacity, steps.bit_length() // 2 + 1)
            self._capacity = max(int((limits.memory - working) / (8 * largest)), fewest)
        self.memory = float(working + min(8 * largest * self._capacity, self._all_bytes))

    @cached_property
    def transitions(self) -> Transitions:
        return Transitions(self.space)

    @property
    def order(self) -> list[tuple[Any, ...]]:
        times, agents = (
            range(self.problem.horizon, self.space.now, -1),
            range(self.problem.n_agents),
        )
        return [("x", agent, t) for t in times for agent in agents]

    def recursion(self, lam: float) -> Recursion:
        """The tables at λ."""
        return self._tables_at(lam, lambda: self._kind(self.transitions, lam, self._capacity))

    @property
    def _held_bytes(self) -> float:
        return self._all_bytes

    def lists_moves(self, t: int) -> bool:
        """Whether deciding at time ``t`` goes through every joint move, to leave out the swaps."""
        return any(term.swaps and term.scored[t + 1] for term in self.problem.payoffs.separations)

    @property
    def largest_reward(self) -> float:
        return self.problem.payoffs.largest

    def log_totals(self, lam: float) -> Floats:
        space, keep = self.space, self._all_bytes <= _FREELY_KEPT_BYTES or self._capacity == 1
        values = self.recursion(lam).values(space.now, keep=keep)
        return values.logs(space.numbers(space.now, space.starts))

    def first_moves(self, lam: float, choose: Choose | None) -> tuple[Ints, Floats]:
        return decide(self.recursion(lam), self.space.now, self.space.starts, choose)

    def draw_paths(self, lam: float, n: int, rng: np.random.Generator | None) -> Ints:
        if rng is None:
            self.release()
            recursion = Recursion(self.transitions, lam, self._capacity, maximise=True)
        else:
            recursion = self.recursion(lam)
        check_log_z(float(recursion.values(0).logs()[0]))
        return draw_paths(recursion, n, rng)


class ChancePlan(JointPlan):
    """With uncontrolled agents. Each entry takes a log and an exp, and a pass more tables."""

    advice = "use fewer agents or states, or raise the limit (no other method treats chance)"
    _kind, _more_terms, _more_tables = ChanceRecursion, 15, 7


def _swap_blocks(space: JointSpace, pairs: Bools, moves: Ints) -> tuple[Floats, float]:
    """By how much extra columns enlarge each agent's sum, and the most entries of all blocks.

    ``moves`` counts those of each row of the space, and each adds a column where ``pairs`` says.
    """
    places, first = space.shapes[-1].astype(float), space.first_row[:-1]
    later = np.triu(np.ones_like(pairs), 1)

    def blocks(degrees: Floats | Ints) -> Floats:
        columns = places + (np.minimum(degrees[:, None], places) * pairs).cumsum(axis=0)
        return np.asarray(columns.prod(axis=1, where=later))

    growth = blocks(np.add.reduceat(moves, first) / places - 1) * places.cumprod() / places.prod()
    return growth, float(blocks(np.maximum.reduceat(moves, first)).sum())
