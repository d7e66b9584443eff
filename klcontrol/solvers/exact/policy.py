"""The optimal policy p*: exact samples, log-probabilities, and its moves and values in any state.

These come from the tables over joint states where that is cheap. Otherwise a *lookahead* solves the
rest of the game from a whole batch of states at once, on a plan of its own.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from inference.support.arrays import Floats, Ints, batches, row_keys
from inference.support.compiled import in_threads, thread_count
from inference.support.errors import ZeroWeightError
from inference.support.logspace import log_softmax
from inference.support.progress import progress
from klcontrol.model.chance import chance_means
from klcontrol.model.joint_states import JointSpace, joint_sums
from klcontrol.model.problem import NO_FEASIBLE_PATH, NO_SAFE_POLICY, check_reward_scale
from klcontrol.model.reach import explore
from klcontrol.policies.greedy import GreedyPaths, follow_states, from_conditionals, from_table
from klcontrol.policies.move_search import Found
from klcontrol.policies.protocol import Choose, Policy
from klcontrol.solvers.exact.joint.forward import decide, log_occupancies
from klcontrol.solvers.exact.joint.plan import JointPlan
from klcontrol.solvers.exact.joint.recursion import Recursion, listed_moves
from klcontrol.solvers.exact.plan import KEPT_BYTES, Plan
from klcontrol.solvers.exact.planning import choose_plan
from klcontrol.solvers.exact.tree.likeliest_moves import likeliest_optimal_moves
from klcontrol.solvers.exact.tree.plan import TreePlan, plan_tree

_LOOKAHEAD_ROWS, _VALUE_ROWS = 1024, 16384  # the first try, to decide and for values alone
_LOOKAHEAD_BYTES = 2**27
_SETUP_WORK = 500_000  # building and planning a lookahead
_ROWS_PER_PLAN = 30  # the rows of a batch share most of a lookahead: so many double its work
_LIKELY_QUESTIONS = 4  # that follow a first one
_WALK_PASSES = 4  # deciding agent by agent, against one pass
_WORK_PER_JOINT_MOVE = 8  # of a table that NumPy fills in
_UNCERTIFIED_EFFORT = (
    0.1  # once a greedy move is not certified, no later search can certify the path
)
_MOST_LISTED_MOVES = 5**8


class JointStep(NamedTuple):
    """The log of p*'s chance of each joint state at time ``t``, and W of each at the next."""

    t: int
    log_occupancy: Floats
    ahead: Floats


class Plans:
    """What the solutions of one problem at several λ have in common."""

    def __init__(self, main: Plan) -> None:
        main.check_fits()
        self.main = main

    @cached_property
    def joint(self) -> JointPlan:
        """The plan over joint states, whether or not it is the main one, or fits."""
        main = self.main
        return main if isinstance(main, JointPlan) else JointPlan(main.problem, main.limits)


class OptimalPolicy(Policy):
    """p* at one λ. Calling it gives joint move probabilities, (batch, move ** agents)."""

    independent, heeds_chance = False, True

    def __init__(self, plans: Plans, lam: float) -> None:
        self.plans, self.plan, self.lam = plans, plans.main, lam
        self.problem, self.limits = self.plan.problem, self.plan.limits
        self._spent = 0.0  # on lookaheads
        check_reward_scale(self.plan.largest_reward, lam)
        self.start_value = float(self.plan.log_totals(lam)[0])  # over λ: log Z, where there is a Z
        if self.start_value == -math.inf:
            raise ZeroWeightError(NO_SAFE_POLICY if self.problem.uncontrolled else NO_FEASIBLE_PATH)

    def sample_states(self, n: int, rng: np.random.Generator) -> Ints:
        return self.plan.draw_paths(self.lam, n, rng)

    def log_prob_states(self, paths: Ints) -> Floats:
        problem = self.problem
        return problem.passive.log_prob(paths) + (
            problem.payoffs.of_paths(paths) / self.lam - self.start_value
        )

    def without_luck(self, paths: Ints, rewards: Floats) -> Floats:
        """The ``rewards`` of paths, less what chance added: log p*/q = this / λ - ``start_value``.

        Luck is the sum of what each uncontrolled move adds to r + V beyond its mean. So any policy
        has the same mean of these as of its rewards.
        """
        return rewards

    @property
    def recursion(self) -> Recursion:
        """The tables over joint states. ``plans.joint`` says whether they fit."""
        if self.plan is not self.plans.joint and not self.plans.joint.is_solved(self.lam):
            self.plan.release()
        return self.plans.joint.recursion(self.lam)

    @property
    def space(self) -> JointSpace:
        """The joint states, however many."""
        return self.plans.joint.space

    def joint_steps(self) -> Iterable[JointStep]:
        """The tables of times 0 … T-1, one after another. Small ones are kept."""
        return self._kept_steps if 16 * self.space.counts.sum() <= KEPT_BYTES else self._steps()

    def _steps(self) -> Iterator[JointStep]:
        recursion, times = self.recursion, range(self.problem.horizon)
        for t, log_occupancy in zip(times, log_occupancies(recursion), strict=False):
            yield JointStep(t, log_occupancy, recursion.arrival(t + 1).logs())

    @cached_property
    def _kept_steps(self) -> list[JointStep]:
        return list(self._steps())

    def _is_tabulated(self, t: int, states: Ints, rows: int) -> bool:
        """Whether to answer from the tables, rather than by looking ahead from so many rows.

        The tables are made once lookaheads have cost about as much as they would.
        """
        joint = self.plans.joint
        if joint is not self.plan and not joint.is_solved(self.lam):
            expected = min(self.problem.horizon, _LIKELY_QUESTIONS) * self._lookahead_work(rows)
            if joint.work > self._spent + expected or not joint.fits:
                return False
        return bool((joint.space.numbers(t, states) >= 0).all())

    def _lookahead_work(self, rows: int) -> float:
        return _SETUP_WORK + self.plan.work * (1 + math.sqrt(rows / _ROWS_PER_PLAN))

    def _lookaheads(
        self, t: int, states: Ints, rows: slice, size: int = _LOOKAHEAD_ROWS
    ) -> Iterator[tuple[slice, Plan]]:
        """Cover ``rows`` with lookaheads, each of as many rows as fit a modest memory."""
        first, room = rows.start, max(_LOOKAHEAD_BYTES, self.plan.memory)
        self.plan.release()
        self.plans.joint.release()
        while first < rows.stop:
            size = min(size, rows.stop - first)
            batch = states[first : first + size]
            plan = self.plan.shortcut(self.lam, t, batch)
            plan = plan or choose_plan(self.problem, self.limits, t, batch)
            if size > 1 and (plan.memory > room or not plan.fits or plan.slices > 1):
                size = max(1, int(size * np.clip(room / plan.memory, 1 / 32, 0.5)))
                continue
            plan.check_fits()
            self._spent += _SETUP_WORK + plan.work
            yield slice(first, first + size), plan
            first += size

    def values(self, t: int, states: Ints) -> Floats:
        """V_t in nats, of states (batch, agent): the log of the total weight of what follows."""
        if t == self.problem.horizon or not len(states):
            return np.zeros(len(states))
        if self._is_tabulated(t, states, len(states)):
            return self.recursion.values(t).logs(self.space.numbers(t, states))
        _, first, which = np.unique(row_keys(states), return_index=True, return_inverse=True)
        values = np.empty(len(first))
        with progress("Looking ahead", len(first)) as advance:
            for rows, plan in self._lookaheads(t, states[first], slice(0, len(first)), _VALUE_ROWS):
                values[rows] = plan.log_totals(self.lam)
                plan.release()
                advance(rows.stop - rows.start)
        return values[which]

    def arrival_values(self, t: int, states: Ints, before: Ints | None = None) -> Floats:
        """r_t / λ + V_t, for the step from ``before``, which is as in ``Payoffs.total``."""
        return self.problem.payoffs.total(t, states, before) / self.lam + self.values(t, states)

    def log_moves(self, t: int, states: Ints) -> Floats:
        table = np.empty((len(states), self.table_width))
        tabulated = self._is_tabulated(t, states, table.size)
        for rows in batches(len(states), 4 * self.table_width):
            if tabulated:
                arrival = self.recursion.arrival(t + 1)
                log_weights = listed_moves(self.space, t, states[rows], arrival, self.lam)[1]
                table[rows] = log_softmax(log_weights)
            else:
                table[rows] = log_softmax(self._looked_ahead(t, states[rows]))
        self._check_feasible(t, states, table)
        return table

    def _looked_ahead(self, t: int, states: Ints) -> Floats:
        """log q + W of each joint move, (batch, joint move)."""
        problem = self.problem
        targets, log_passive = problem.passive.moves(states)
        table = joint_sums(log_passive)
        (rows, joint_moves), gains = np.nonzero(table > -np.inf), np.zeros(table.shape)
        places = problem.n_moves ** np.arange(problem.n_agents)[::-1, None]
        for part in batches(len(rows), 4 * problem.n_agents):
            moves = joint_moves[part] // places % problem.n_moves
            arrivals = np.stack([targets[rows[part], i, move] for i, move in enumerate(moves)], 1)
            before = states[rows[part]] if problem.payoffs.on_moves else None
            gains[rows[part], joint_moves[part]] = self.arrival_values(t + 1, arrivals, before)
        return np.asarray(table + chance_means(problem, log_passive, gains))

    def _by_listing(self, t: int, rows: int) -> bool:
        """Whether listing the joint moves of so many states beats a pass over the table."""
        joint = self.plans.joint
        if joint.lists_moves(t):  # in a kernel, which is faster
            return False
        one_step = joint.work * joint.space.counts[t + 1] / joint.space.counts.sum()
        return bool(_WORK_PER_JOINT_MOVE * rows * joint.space.step_terms[0] < one_step)

    def decision_terms(self, t: int, states: Ints) -> float:
        """About how much work ``decide`` takes for each of many states like these."""
        problem, joint = self.problem, self.plans.joint  # and never what was asked before
        if joint.fits and joint.work <= problem.horizon * self._lookahead_work(len(states)):
            if joint.lists_moves(t):
                return float(joint.degrees.prod())
            return float(_WORK_PER_JOINT_MOVE * problem.n_agents * problem.n_moves)
        if self.plan.work > _LOOKAHEAD_BYTES / 16:
            return _WALK_PASSES * self.plan.work
        rows, plan = next(self._lookaheads(t, states, slice(0, len(states))))
        return _WALK_PASSES * plan.work / int(rows.stop - rows.start)

    def move_marginals(self, t: int, states: Ints) -> Floats:
        return self._moves(t, states, None)[1]

    def decide(self, t: int, states: Ints, choose: Choose) -> tuple[Ints, Floats]:
        return self._moves(t, states, choose)

    def _moves(self, t: int, states: Ints, choose: Choose | None) -> tuple[Ints, Floats]:
        moves = np.empty(states.shape, np.int64)
        if not self._is_tabulated(t, states, len(states)):
            log_probs = np.empty((*states.shape, self.problem.n_moves))
            self._walk(t, states, choose, moves, log_probs)
        elif not self._by_listing(t, len(states)):
            moves, log_probs = decide(self.recursion, t, states, choose)
        else:
            return self._listed_moves(t, states, choose)
        self._check_feasible(t, states, log_probs[:, 0])
        return moves, log_probs

    def _listed_moves(self, t: int, states: Ints, choose: Choose | None) -> tuple[Ints, Floats]:
        if choose:
            return super().decide(t, states, choose)
        return np.empty(states.shape, np.int64), super().move_marginals(t, states)

    def _walk(
        self, t: int, states: Ints, choose: Choose | None, moves: Ints, log_probs: Floats
    ) -> None:
        """Fill in the moves from lookaheads, on all threads if they are small."""

        def shifted(first: int, found: Floats, rows: slice, agents: slice) -> Ints:
            assert choose
            return choose(found, slice(first, first + len(found)), agents)

        def walk(share: slice) -> None:
            for rows, plan in self._lookaheads(t, states, share):
                own = partial(shifted, rows.start) if choose else None
                moves[rows], log_probs[rows] = plan.first_moves(self.lam, own)
                plan.release()
                advance(rows.stop - rows.start)

        side_by_side = (thread_count() + 1) * _LOOKAHEAD_BYTES
        roomy = self.plan.memory < _LOOKAHEAD_BYTES and self.limits.fits(side_by_side)
        size = max(_LOOKAHEAD_ROWS // 4, -(-len(states) // (thread_count() if roomy else 1)))
        shares = [slice(k, min(k + size, len(states))) for k in range(0, len(states), size)]
        with progress("Looking ahead", len(states)) as advance:
            in_threads(walk, shares)

    def greedy_paths(self, ranks: Ints) -> GreedyPaths:
        problem = self.problem
        if self.plan is self.plans.joint and self.space.step_terms[0] <= _MOST_LISTED_MOVES:
            return follow_states(problem, partial(from_table, self), ranks)
        if self.plan is self.plans.joint or not problem.interchangeable:
            return follow_states(problem, partial(from_conditionals, self), ranks)

        effort = 1.0

        def search(t: int, state: Ints, ranks: Ints) -> Found:
            nonlocal effort
            order = np.argsort(state, kind="stable")
            self.plan.release()
            plan = self.plan.shortcut(self.lam, t, state[None, order], order)
            if not isinstance(plan, TreePlan):
                plan = plan_tree(explore(problem, self.limits, t, state[None, order]))
            found = likeliest_optimal_moves(plan, plan.tree(self.lam), order, ranks, effort)
            effort = effort if found.certified else _UNCERTIFIED_EFFORT
            return found

        return follow_states(problem, search, ranks)

    def _check_feasible(self, t: int, states: Ints, log_probs: Floats) -> None:
        if (stuck := np.flatnonzero(log_probs.max(axis=1) == -np.inf)).size:
            raise ZeroWeightError(
                f"p* has no move at t={t} in {self.problem.describe(states[stuck[0]])}: every "
                "path from there enters a forbidden state"
            )
