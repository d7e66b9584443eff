"""p*, as far as particles know it: samples, log-probabilities and the most probable moves."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from inference.support.arrays import Floats, Ints, log_of
from inference.support.compiled import in_threads
from inference.support.limits import Limits
from klcontrol.model.problem import Problem
from klcontrol.model.reach import explore
from klcontrol.policies.greedy import GreedyPaths
from klcontrol.policies.protocol import TrajectoryDistribution
from klcontrol.solvers.monte_carlo.annealing import RUNS, resampled, streams
from klcontrol.solvers.monte_carlo.estimates import Estimate, jackknife
from klcontrol.solvers.monte_carlo.kernels.records import Level
from klcontrol.solvers.monte_carlo.kernels.sweeps import sweep
from klcontrol.solvers.monte_carlo.network import Network

_REFRESHING_WORK, _MOST_SWEEPS = 2e8, 8  # what full sweeps may take, before samples are handed out
_SAMPLES_IN_JOB = 2**17  # steps of agents
_GREEDY_WORK, _GREEDY_PARTICLES = 3e8, (64, 4096)
_CLIMBS = 8


class Setting:
    """What the solutions of one sweep share. Its network is not pickled, but built again."""

    def __init__(self, network: Network, sweep_work: float) -> None:
        self.problem: Problem = network.problem
        self.limits: Limits = network.reach.limits
        self.largest = network.largest
        self.sweep_work, self.__dict__["network"] = sweep_work, network

    @cached_property
    def network(self) -> Network:
        return Network(explore(self.problem, self.limits))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "network"}


class SampledOptimum(TrajectoryDistribution):
    """p* over whole trajectories. A sample is a particle that has been swept, and filled in."""

    def __init__(self, setting: Setting, lam: float, estimate: Estimate) -> None:
        self.problem, self.limits = setting.problem, setting.limits
        self.setting, self.lam, self.estimate = setting, lam, estimate

    @property
    def pool(self) -> tuple[Ints, Floats]:
        """The particles of all runs that count, and the share of each."""
        particles, shares = self.estimate.particles, self.estimate.shares
        each = particles.shape[1]
        return np.concatenate(particles[shares > 0]), (shares[shares > 0] / each).repeat(each)

    def sample_by_run(self, n: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
        """Draw paths of states (n, T+1, agent), and say which independent run each comes from."""
        network, problem, particles = self.setting.network, self.problem, self.estimate.particles
        runs = rng.choice(RUNS, n, p=self.estimate.shares)
        picks, level = rng.integers(particles.shape[1], size=n), self._level(network)
        sweeps = min(int(_REFRESHING_WORK / (self.setting.sweep_work * max(n, 1))), _MOST_SWEEPS)
        paths = np.empty((n, problem.horizon + 1, problem.n_agents), np.int64)
        firsts = range(0, n, size := max(1, _SAMPLES_IN_JOB // math.prod(paths.shape[1:])))

        def fill(job: tuple[int, np.random.Generator]) -> None:
            rows, desk = slice(job[0], job[0] + size), network.desk()
            chosen = particles[runs[rows], picks[rows]]
            for _ in range(sweeps or 1):
                sweep(network.graph, level, desk, chosen, job[1], singly=not sweeps)
            paths[rows] = network.paths(level.beta, chosen, job[1])

        in_threads(fill, zip(firsts, streams(rng, len(firsts)), strict=True))
        return paths, runs

    def mean_with_error(
        self, values: Floats, runs: Ints, log_z: float = 0.0
    ) -> tuple[float, float]:
        """The mean of a number for each sample of ``sample_by_run``, and its standard error.

        Where the numbers hold the estimate of log Z, ``log_z`` is its coefficient in them.
        """
        counts, estimate = np.bincount(runs, minlength=RUNS), self.estimate
        of_runs = np.bincount(runs, values, RUNS) / np.maximum(counts, 1)
        mean, left_out = estimate.mean(of_runs, counts.astype(float))
        error = jackknife(left_out + log_z * estimate.log_z_left_out)
        return mean, max(error, float(values.std()) / math.sqrt(len(values)))

    def sample_states(self, n: int, rng: np.random.Generator) -> Ints:
        return self.sample_by_run(n, rng)[0]

    def log_prob_states(self, paths: Ints) -> Floats:
        rewards, log_passive = self.problem.payoffs.of_paths(paths), self.problem.passive.log_prob
        return log_passive(paths) + rewards / self.lam - self.estimate.log_z

    def _level(self, network: Network) -> Level:
        return network.level(1 / self.lam, math.inf)[0]

    def greedy_paths(self, ranks: Ints) -> GreedyPaths:
        """Follow the joint move that is most probable among particles with the path so far.

        Given its visits, a particle's agents move independently. After each step the particles
        are weighted by their chance of the move, resampled, and swept from the new states on.
        Estimates do not tie, so all probes take one path.
        """
        problem, network, rng = self.problem, self.setting.network, np.random.default_rng(0)
        affordable = _GREEDY_WORK / (self.setting.sweep_work * problem.horizon)
        (particles, shares), path = self.pool, [problem.starts]
        particles = particles[resampled(shares, rng, int(np.clip(affordable, *_GREEDY_PARTICLES)))]
        for t in range(1, problem.horizon + 1):
            level = self._level(network)
            sweep(network.graph, level, network.desk(), particles, rng)
            moves, shares = _likeliest(_first_moves(network, level.beta, particles), rng)
            path.append(problem.passive.step(path[-1][None], moves[None])[0])
            if t < problem.horizon:
                later = Network(explore(problem, self.limits, t, path[-1][None]))
                kept = particles[resampled(shares, rng)]
                paths = network.paths(level.beta, kept, rng, first_moves=moves)
                network, particles = later, later.particles(paths[:, 1:])
        return GreedyPaths(np.tile(path, (len(ranks), 1, 1)), False)


def _first_moves(network: Network, beta: float, particles: Ints) -> Floats:
    """The log chance of each first move given the visits, (particle, agent, move)."""
    first = np.take_along_axis(particles, (particles >= 0).argmax(axis=2)[..., None], 2)[..., 0]
    chances = [
        network.leg_means(beta, (network.first_move == move).astype(float))
        for move in range(network.problem.n_moves)
    ]
    return log_of(np.stack(chances, axis=1)[network.graph.arcs["leg"][first]])


def _likeliest(log_moves: Floats, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """The likeliest joint move of a mixture that ascent finds, and its members' shares in it."""
    everyone, found = np.arange(log_moves.shape[1]), []
    for moves in log_moves[rng.integers(len(log_moves), size=_CLIMBS)].argmax(axis=2):
        before = moves - 1
        while not np.array_equal(moves, before):
            before = moves.copy()
            for agent in everyone:
                others = log_moves[:, everyone, moves][:, everyone != agent].sum(axis=1)
                masses = np.logaddexp.reduce(others[:, None] + log_moves[:, agent])
                if masses.max() > masses[moves[agent]] + 1e-9:
                    moves[agent] = masses.argmax()
        found.append((moves, log_moves[:, everyone, moves].sum(axis=1)))
    moves, log_shares = max(found, key=lambda pair: np.logaddexp.reduce(pair[1]))
    return moves, np.exp(log_shares - log_shares.max())
