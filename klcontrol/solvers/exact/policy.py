"""The optimal policy p*: exact samples, log-probabilities, and its moves from any state.

Moves come from the table of joint values where that is cheap. Otherwise a *lookahead* solves the
rest of the game from a whole batch of states at once: the same factor graph, started at time t,
with the row of the batch as one more variable that is never eliminated.
"""

import math
from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from inference.exact.messages import Messages
from inference.support.arrays import Floats, Ints, batches
from inference.support.compiled import in_threads, thread_count
from inference.support.errors import ZeroWeightError
from inference.support.limits import Limits
from inference.support.logspace import log_softmax
from klcontrol.model.joint_states import JointSpace, joint_sums
from klcontrol.model.problem import NO_FEASIBLE_PATH, Problem
from klcontrol.model.reach import explore
from klcontrol.policies.greedy import GreedyPaths, follow_states, from_conditionals
from klcontrol.policies.move_search import Found
from klcontrol.policies.protocol import Choose, Policy
from klcontrol.solvers.exact.likeliest_moves import likeliest_optimal_moves
from klcontrol.solvers.exact.planning import Plan, plan_reach

_KEPT_BYTES = 2**25  # trees are kept for every λ of a sweep up to this size in all
_LOOKAHEAD_ROWS = 1024
_LOOKAHEAD_BYTES = 2**27
_SETUP_TERMS = 500_000  # building and planning a lookahead takes as long as this many terms
_SMALL_TABLE = 5**4
_WALK_PASSES = 4


class SharedPlan:
    """What the solutions of one problem at several λ have in common."""

    def __init__(self, plan: Plan) -> None:
        plan.check_fits()
        self.plan, self.encoding = plan, plan.encoding
        self._trees: dict[float, Messages] = {}

    @cached_property
    def joint(self) -> JointSpace:
        return JointSpace(self.encoding.reach)

    def tree(self, lam: float) -> Messages:
        """The junction tree at λ. Those of other λ are kept only while they are small."""
        if (tree := self._trees.get(lam)) is None:
            self._make_room(_KEPT_BYTES)
            tree = self._trees[lam] = self.plan.messages(self.encoding.log_weights(lam))
        return tree

    def scratch_tree(self, log_weights: Floats, *, maximise: bool = False) -> Messages:
        """A junction tree on other weights, which is not kept."""
        self._make_room(self.plan.memory / 2)
        return self.plan.messages(log_weights, maximise=maximise)

    def release_large_tree(self) -> None:
        """Make way for other work of its size. The tree is computed again when next needed."""
        self._make_room(min(_LOOKAHEAD_BYTES, self.plan.memory_limit / 8))

    def _make_room(self, room: float) -> None:
        if (len(self._trees) + 1) * 8 * self.plan.elimination.network.offset[-1] > room:
            self._trees = {}

    def __getstate__(self) -> dict[str, object]:
        return {"plan": self.plan, "encoding": self.encoding, "_trees": {}}


def shared_plan(problem: Problem, limits: Limits) -> SharedPlan:
    """Plan for p*, or raise ``TooLargeError``."""
    return SharedPlan(plan_reach(explore(problem, limits)))


class OptimalPolicy(Policy):
    """p* at one λ. Calling it gives joint move probabilities, (batch, move ** agents)."""

    independent = False

    def __init__(self, shared: SharedPlan, lam: float) -> None:
        self.problem, self.shared, self.lam = shared.plan.problem, shared, lam
        self.limits = shared.plan.limits
        self.log_z = shared.tree(lam).log_z()
        if self.log_z == -math.inf:
            raise ZeroWeightError(NO_FEASIBLE_PATH)

    def sample_states(self, n: int, rng: np.random.Generator) -> Ints:
        plan, tree = self.shared.plan, self.shared.tree(self.lam)
        paths = np.empty((n, self.problem.horizon + 1, self.problem.n_agents), np.int64)
        for rows in batches(n, len(plan.encoding.graph.cardinalities) // 4):
            paths[rows] = plan.paths(tree.draw(rows.stop - rows.start, rng))
        return paths

    def log_prob_states(self, paths: Ints) -> Floats:
        problem = self.problem
        return problem.passive.log_prob(paths) + (
            problem.payoffs.of_paths(paths) / self.lam - self.log_z
        )

    @cached_property
    def arrival_values(self) -> list[Floats]:
        """W_t = r_t / λ + V_t of every joint state, at each time."""
        self.shared.release_large_tree()
        return self.shared.joint.arrival_values(self.lam)

    @cached_property
    def log_occupancy(self) -> list[Floats]:
        """The log of the chance of every joint state, at times 0 … T-1."""
        return self.shared.joint.log_occupancy(self.lam, self.arrival_values)

    def decision_terms(self, t: int, states: Ints) -> float:
        """About how many terms ``decide`` takes for each of many states like these."""
        if self._uses_tables(t, states):
            return self.table_width
        if self.shared.plan.work > _LOOKAHEAD_BYTES / 16:
            return _WALK_PASSES * self.shared.plan.work
        rows, plan, _ = next(self.lookaheads(t, states, slice(0, len(states))))
        return _WALK_PASSES * plan.work / int(rows.stop - rows.start)

    def _uses_tables(self, t: int, states: Ints) -> bool:
        few_moves = self.shared.joint.step_terms[0] <= _SMALL_TABLE
        return bool(few_moves) and self._tabulated(t, states, len(states)) is not None

    def _tabulated(self, t: int, states: Ints, lookahead_rows: int) -> Ints | None:
        """The joint states' numbers, if joint values are the cheaper way to their moves."""
        problem, joint = self.problem, self.shared.joint
        if "arrival_values" not in self.__dict__:
            table_work = joint.counts.sum() * problem.n_agents * problem.n_moves
            lookahead_work = _SETUP_TERMS + self.shared.plan.work * math.sqrt(lookahead_rows)
            if table_work > problem.horizon * lookahead_work:
                return None
            if not self.limits.fits(24 * joint.counts.sum()):
                return None
        numbers = joint.numbers(t, states)
        return numbers if (numbers >= 0).all() else None

    def log_moves(self, t: int, states: Ints) -> Floats:
        table = np.empty((len(states), self.table_width))
        numbers = self._tabulated(t, states, table.size)
        for rows in batches(len(states), self.table_width):
            if numbers is None:
                table[rows] = log_softmax(self._looked_ahead(t, states[rows]))
            else:
                steps, log_passive = self.shared.joint.moves(t, numbers[rows])
                arrivals = self.arrival_values[t + 1][joint_sums(steps)]
                table[rows] = log_softmax(joint_sums(log_passive) + arrivals)
        self._check_feasible(t, states, table)
        return table

    def _looked_ahead(self, t: int, states: Ints) -> Floats:
        """log q + W of each joint move, (batch, joint move)."""
        problem = self.problem
        targets, log_passive = problem.passive.moves(states)
        table = joint_sums(log_passive).copy()
        rows, joint_moves = np.nonzero(table > -np.inf)
        for part in batches(len(rows), 4 * problem.n_agents):
            places = problem.n_moves ** np.arange(problem.n_agents)[::-1, None]
            moves = joint_moves[part] // places % problem.n_moves
            arrivals = np.stack([targets[rows[part], i, move] for i, move in enumerate(moves)], 1)
            arrivals, inverse = np.unique(arrivals, axis=0, return_inverse=True)
            values = problem.payoffs.total(t + 1, arrivals) / self.lam
            if t + 1 < problem.horizon:
                for chunk, _, tree in self.lookaheads(t + 1, arrivals, slice(0, len(arrivals))):
                    values[chunk] += tree.log_totals()
                    del tree
            table[rows[part], joint_moves[part]] += values[inverse.ravel()]
        return table

    def lookaheads(
        self, t: int, states: Ints, rows: slice
    ) -> Iterator[tuple[slice, Plan, Messages]]:
        """Cover ``rows`` with lookaheads, each of as many rows as fit a modest memory."""
        first, size = rows.start, _LOOKAHEAD_ROWS
        room = max(_LOOKAHEAD_BYTES, self.shared.plan.memory)
        size = size if room == _LOOKAHEAD_BYTES else 1
        self.shared.release_large_tree()
        while first < rows.stop:
            size = min(size, rows.stop - first)
            reach = explore(self.problem, self.limits, t, states[first : first + size])
            plan = plan_reach(reach, restarts=size == 1)
            if size > 1 and (plan.memory > room or not plan.fits):
                size = max(1, int(size * min(0.5, room / plan.memory)))
                continue
            yield (
                slice(first, first + size),
                plan,
                plan.messages(plan.encoding.log_weights(self.lam)),
            )
            first += size

    def greedy_paths(self, ranks: Ints) -> GreedyPaths:
        if not self.problem.interchangeable:
            return follow_states(self.problem, partial(from_conditionals, self), ranks)

        def search(t: int, state: Ints, ranks: Ints) -> Found:
            order = np.argsort(state, kind="stable")
            _, plan, tree = next(self.lookaheads(t, state[None, order], slice(0, 1)))
            return likeliest_optimal_moves(plan, tree, order, ranks)

        return follow_states(self.problem, search, ranks)

    def move_marginals(self, t: int, states: Ints) -> Floats:
        if self._uses_tables(t, states):
            return super().move_marginals(t, states)
        return self._walk(t, states, None)[1]

    def decide(self, t: int, states: Ints, choose: Choose) -> tuple[Ints, Floats]:
        if self._uses_tables(t, states):
            return super().decide(t, states, choose)
        return self._walk(t, states, choose)

    def _walk(self, t: int, states: Ints, choose: Choose | None) -> tuple[Ints, Floats]:
        """Read each agent's moves off a lookahead, which is then told what ``choose`` chose."""
        moves = np.empty(states.shape, np.int64)
        log_probs = np.full((*states.shape, self.problem.n_moves), -np.inf)

        def walk(share: slice) -> None:
            for rows, plan, tree in self.lookaheads(t, states, share):
                self._check_feasible(t, states[rows], tree.log_totals()[:, None])
                reach = plan.encoding.reach
                for agent in range(states.shape[1]):
                    layer, edges = agent * reach.steps, reach.edges(agent, t + 1)
                    row, move = reach.ends[edges, 0], reach.move[edges]
                    beliefs, one = log_probs[rows, agent], slice(agent, agent + 1)
                    beliefs[row, move] = tree.log_beliefs(layer, layer + 1)
                    beliefs[:] = log_softmax(beliefs)
                    if choose:
                        moves[rows, one] = choose(log_probs[rows, one], rows, one)
                        chosen = move == moves[rows, agent][row]
                        tree.reweigh(layer, np.where(chosen, tree.log_weights[edges], -np.inf))
                del tree  # before the next one is allocated

        plan, side_by_side = self.shared.plan, (thread_count() + 1) * _LOOKAHEAD_BYTES
        roomy = plan.memory < _LOOKAHEAD_BYTES and self.limits.fits(side_by_side)
        shares = thread_count() if roomy else 1
        size = max(_LOOKAHEAD_ROWS // 4, -(-len(states) // shares))
        firsts = range(0, len(states), size)
        in_threads(walk, [slice(first, min(first + size, len(states))) for first in firsts])
        return moves, log_probs

    def _check_feasible(self, t: int, states: Ints, log_probs: Floats) -> None:
        if (stuck := np.flatnonzero(log_probs.max(axis=1) == -np.inf)).size:
            raise ZeroWeightError(
                f"p* has no move at t={t} in {self.problem.describe(states[stuck[0]])}: every "
                "path from there enters a forbidden state"
            )
