"""One rule for the regime: the most probable joint move, whatever holds the distribution."""

import numpy as np
import pytest
from enumeration import enumerate_game, greedy_path, lams, random_game, random_policy, seeds
from hypothesis import given, settings

from comparisons import evaluate
from klcontrol import Policy, StagHunt, TrajectoryDistribution, critical_lambda, find_regime, solve

DUO = StagHunt.load("duo")


class WholePaths(TrajectoryDistribution):
    """A distribution that hides its steps."""

    def __init__(self, inner):
        self.problem, self.inner = inner.problem, inner

    def sample_states(self, n, rng):
        return self.inner.sample_states(n, rng)

    def log_prob_states(self, paths):
        return self.inner.log_prob_states(paths)


class HunterByHunter(Policy):
    """A policy that has no table of joint moves."""

    independent = False

    def __init__(self, inner):
        self.problem, self.inner = inner.problem, inner

    def log_moves(self, t, states):
        raise AssertionError("the table was asked for")

    def decide(self, t, states, choose):
        return self.inner.decide(t, states, choose)


def assert_follows(policy, expected):
    regime = find_regime(policy)
    assert regime.rule == "joint move"
    np.testing.assert_array_equal(policy.problem.to_positions(regime.path), expected)


def with_bystanders(game, count, room):
    """The game with more hunters, behind a wall in ``room`` empty cells each."""
    rows, columns = game.shape
    cells = {(rows + 1 + r, 2 * k) for k in range(count) for r in range(room)}
    annex = {(r, c) for r in range(rows, rows + 1 + room) for c in range(columns)}
    return game.replace(
        shape=(rows + 1 + room, columns),
        walls=[*game.walls, *sorted(annex - cells)],
        hunters=[*((rows + 1, 2 * k) for k in range(count)), *game.hunters],
    )


@pytest.mark.parametrize(("lam", "label"), [(0.6, "payoff"), (0.61, "risk")])
def test_equal_distributions_get_equal_labels(lam, label):
    best = solve(DUO, lam)
    for policy in (best.policy, solve(DUO, lam, "bp-coordinated").policy, WholePaths(best.policy)):
        assert find_regime(policy).label == label
        assert_follows(policy, DUO.to_positions(find_regime(best.policy).path))


@pytest.mark.parametrize("room", [1, 2])
def test_hunters_that_affect_nothing_change_no_label(room):
    game, flip = with_bystanders(DUO, 3, room), critical_lambda(DUO).label_flip
    found = critical_lambda(game, low=0.5, high=0.7)
    assert (found.label_flip, found.regime_rule) == (pytest.approx(flip, rel=1e-5), "joint move")
    labels = [solve(game, flip * factor, "bp-coordinated").regime for factor in (0.999, 1.001)]
    assert labels == ["payoff", "risk"]


@settings(max_examples=25)
@given(seeds, lams)
def test_distributions_without_steps_follow_their_summed_conditionals(seed, lam):
    game = random_game(seed)
    everything, policy = enumerate_game(game), solve(game, lam, "bp-coordinated").policy
    expected = greedy_path(everything, policy.log_prob(everything.paths))
    assert_follows(policy, expected)
    assert_follows(WholePaths(policy), expected)


@settings(max_examples=10)
@given(seeds, lams)
def test_five_hunters_follow_the_joint_move_however_they_are_asked(seed, lam):
    game = random_game(seed, hunters=5)
    everything, policy = enumerate_game(game), solve(game, lam).policy
    for form in (policy, HunterByHunter(policy), WholePaths(policy)):
        assert_follows(form, greedy_path(everything, everything.log_optimal(lam)))


@pytest.mark.parametrize("joint", [False, True])
def test_a_callable_of_five_hunters_follows_its_joint_move(joint):
    from klcontrol.policies.adapters import as_policy

    for seed in range(5):
        game = random_game(seed, hunters=5)
        everything, function = enumerate_game(game), random_policy(seed, game, joint)
        expected = greedy_path(everything, everything.log_policy(function))
        assert_follows(as_policy(function, game), expected)
        assert evaluate(function, game, 1.0).regime_rule == "joint move"


@pytest.mark.parametrize("seed", range(8))
def test_the_search_finds_the_best_entry_of_p_stars_table(seed):
    game = StagHunt.random((5, 5), 3, 6, 4, 2, cost=("end", "path")[seed % 2], rng=seed)
    policy, path = solve(game, (0.01, 0.5, 2.0, 8.0)[seed // 2]).policy, [game.starts]
    for t in range(game.horizon):
        table = policy.log_moves(t, path[-1][None])[0]
        first = np.flatnonzero(table >= table.max() - 1e-9)[0]
        path.append(game.passive.step(path[-1], np.array(np.unravel_index(first, [5] * 6))))
    assert_follows(policy, game.to_positions(np.array(path)))


@pytest.mark.parametrize("method", ["exact", "bp-coordinated"])
def test_a_search_that_is_cut_short_says_so_and_ignores_the_numbering(method):
    game = StagHunt.random((6, 6), 4, 12, 6, 2, cost="path", rng=1)
    one, other = (
        find_regime(solve(g, 3.0, method).policy, ties=False)
        for g in (game, game.replace(hunters=game.hunters[::-1]))
    )
    assert one.rule == other.rule == "joint move, not certified"
    np.testing.assert_array_equal(np.sort(one.path), np.sort(other.path))


def test_paths_too_many_to_list_are_sampled():
    regime = find_regime(WholePaths(solve(DUO.replace(horizon=8), 0.1).policy))
    assert (regime.label, regime.rule) == ("payoff", "joint move, not certified")
