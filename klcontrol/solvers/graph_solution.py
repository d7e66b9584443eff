"""A solution that is read off the marginals of a problem's factor graph."""

from abc import abstractmethod
from functools import cached_property

from inference.support.arrays import Floats, Ints, read_only
from klcontrol.encoding.builder import Encoding
from klcontrol.solvers.solution import Solution


class GraphSolution(Solution):
    """A subclass says how probable the nodes and the weights of its ``encoding`` are."""

    encoding: Encoding

    @property
    @abstractmethod
    def node_probabilities(self) -> Floats:
        """The marginals, as stored: one for each node of ``encoding.reach``."""

    @property
    @abstractmethod
    def weight_probabilities(self) -> Floats:
        """The marginal of each weight of ``encoding``; first come the edges, or pair marginals."""

    @cached_property
    def expected_reward(self) -> float:
        return float((self.weight_probabilities * self.encoding.reward).sum())

    @cached_property
    def catch_probabilities(self) -> Floats:
        return read_only(self.encoding.catch_probabilities(self.weight_probabilities))

    def state_marginal(self, t: int, agent: int) -> tuple[Ints, Floats]:
        nodes = self.encoding.reach.nodes(agent, t)
        return self.encoding.reach.state[nodes], self.node_probabilities[nodes]

    def _dense_marginals(self, shape: tuple[int, ...]) -> Floats:
        return self.encoding.reach.spread(self.node_probabilities)
