"""The exact solution of a problem with uncontrolled agents.

There is no Z, and p* is not in proportion to q exp(r / λ). So whatever concerns whole paths is put
together from p*'s steps.
"""

from itertools import product

import numpy as np

from inference.support.arrays import Floats, Ints, batches, weighted
from klcontrol.policies.protocol import Choose, Policy, given, of_moves
from klcontrol.solvers.exact.joint.chance import ChanceRecursion
from klcontrol.solvers.exact.joint.forward import occupancies
from klcontrol.solvers.exact.joint_solution import JointSolution
from klcontrol.solvers.exact.policy import OptimalPolicy


class ChancePolicy(OptimalPolicy):
    """p* at one λ. In all that it returns, the uncontrolled agents follow q."""

    sample_states, log_prob_states = Policy.sample_states, Policy.log_prob_states

    def without_luck(self, paths: Ints, rewards: Floats) -> Floats:
        log_ratios = self.log_prob_states(paths) - self.problem.passive.log_prob(paths)
        return self.lam * (log_ratios + self.start_value)

    def _moves(self, t: int, states: Ints, choose: Choose | None) -> tuple[Ints, Floats]:
        problem = self.problem
        if problem.payoffs.apart(t + 1, swaps=True)[list(problem.uncontrolled)].any():
            return self._listed_moves(t, states, choose)
        return super()._moves(t, states, choose)


class ChanceSolution(JointSolution):
    """p* by the backward recursion. Its ``log_z`` is None."""

    @property
    def _recursion(self) -> ChanceRecursion:
        recursion = self.plan.recursion(self.lam)
        assert isinstance(recursion, ChanceRecursion)
        return recursion

    def _move_reward(self) -> float:
        problem, recursion, reward = self.problem, self._recursion, 0.0
        if not any(map(recursion.risks_swaps, range(problem.horizon))):
            return super()._move_reward()
        agents, chances = np.arange(problem.n_agents)[:, None], np.ones(1)
        for arrival, later in occupancies(recursion, self.policy.start_value):
            visited = np.flatnonzero(chances)
            for rows in batches(len(visited), 4 * self.policy.table_width):
                states = self.plan.space.states(arrival - 1, visited[rows])
                targets = problem.passive.moves(states)[0]
                paid = problem.payoffs.move_rewards(arrival, agents, states[..., None], targets)
                own = np.exp(self.policy.move_marginals(arrival - 1, states))
                reward += chances[visited[rows]] @ weighted(own, paid).sum(axis=(1, 2))
            chances = later
        return float(reward)

    def most_probable_path(self) -> Ints:
        """Return the trajectory that p* gives the most probability, chance's moves included."""
        problem, space = self.problem, self.plan.space
        size = self.plan.memory + 8 * space.counts.sum()
        self.limits.check(size, "the most probable path", "raise memory_limit")
        best, edges = [np.zeros(1), *self._recursion.flows(maximise=True)], space.edges
        agents = space.row_agent[edges.row]
        path = [space.states(problem.horizon, np.array([best[-1].argmax()]))[0]]
        for t in reversed(range(problem.horizon)):
            enters = edges.target == space.places(path[-1])[agents]
            enters &= edges.row - space.first_row[agents] < space.shapes[t, agents]
            own = (edges.row[enters & (agents == agent)] for agent in range(problem.n_agents))
            states = space.row_state[np.array(list(product(*own)))]
            so_far = best[t][space.numbers(t, states)]
            states, so_far = states[so_far > -np.inf], so_far[so_far > -np.inf]
            moves = problem.passive.moves_between(states, path[-1])[0]
            steps = of_moves(self.policy.decide(t, states, given(moves))[1], moves).sum(axis=1)
            path.append(states[(so_far + steps).argmax()])
        return problem.to_positions(np.array(path[::-1]))
