"""Scores, diagnoses and floors."""

import numpy as np
import pytest
from enumeration import (
    REFERENCE,
    caught,
    divergence,
    enumerate_game,
    greedy_label,
    lams,
    random_game,
    random_policy,
    seeds,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import softmax

from comparisons import diagnose, evaluate, floor
from comparisons.grading.methods.estimates import mean_of
from klcontrol import Policy, Problem, StagHunt, StateReward, TooLargeError, passive_policy, solve

DUO = StagHunt.load("duo")


def uniform(t, positions):
    return np.full((*positions.shape[:2], 5), 0.2)


def in_disguise(policy):
    """A built-in policy as a plain callable of log-probabilities, of which nothing is known."""
    return lambda t, positions: policy(t, positions, log=True)


@settings(max_examples=150)
@given(seeds, lams, st.booleans(), st.sampled_from(["soft", "soft", "deterministic"]))
def test_scores_agree_with_enumeration(seed, lam, joint, kind):
    game = random_game(seed)
    policy, everything = random_policy(seed, game, joint, kind), enumerate_game(game)
    log_p, log_best = everything.log_policy(policy), everything.log_optimal(lam)
    score, chances = evaluate(policy, game, lam), np.exp(log_p)
    assert (score.exact, score.reverse_kl_se, score.forward_kl_se) == (True, 0.0, 0.0)
    assert score.reverse_kl == pytest.approx(divergence(log_p, log_best), abs=1e-8)
    assert score.forward_kl == pytest.approx(divergence(log_best, log_p), abs=1e-8)
    assert score.control_cost == pytest.approx(divergence(log_p, everything.log_q), abs=1e-10)
    assert score.expected_reward == pytest.approx(chances @ everything.reward, abs=1e-10)
    assert score.expected_cost == pytest.approx(
        lam * (score.reverse_kl - everything.log_z(lam)), abs=1e-9
    )
    catches = caught(game, everything.paths[:, -1]).any(axis=1)
    assert score.stag_probability == pytest.approx(chances @ catches, abs=1e-10)
    assert score.regime == greedy_label(game, everything, log_p)


@given(seeds, lams)
def test_chain_scores_agree_with_enumeration(seed, lam):
    game = random_game(seed)
    everything, bp = enumerate_game(game), solve(game, lam, "bp")
    log_p, log_best = bp.log_prob(everything.paths), everything.log_optimal(lam)
    score = evaluate(bp, game, lam)
    assert score.reverse_kl == pytest.approx(divergence(log_p, log_best), abs=1e-7)
    assert score.forward_kl == pytest.approx(divergence(log_best, log_p), abs=1e-6)


@pytest.mark.parametrize("name", ["duo", "duo-path"])
@pytest.mark.parametrize("lam", ["1", "0.1"])
def test_reference_kls_of_the_passive_policy(name, lam):
    game = StagHunt.load(name)
    for policy in (passive_policy(game), in_disguise(passive_policy(game))):
        score = evaluate(policy, game, float(lam), log=True)
        assert score.reverse_kl == pytest.approx(
            REFERENCE[name]["passive_reverse_kl"][lam], rel=1e-9
        )
        assert score.forward_kl == pytest.approx(
            REFERENCE[name]["passive_forward_kl"][lam], rel=1e-9
        )


@pytest.mark.parametrize("name", ["duo", "duo-path", "maze"])
@pytest.mark.parametrize("lam", [0.001, 1.0])
def test_p_star_scores_zero(name, lam):
    game = StagHunt.load(name)
    best = solve(game, lam)
    for policy in (best.policy, in_disguise(best.policy)):
        score = evaluate(policy, game, lam, log=True)
        assert (score.reverse_kl, score.forward_kl) == pytest.approx((0, 0), abs=1e-9)
        # KLs and costs are held to their bounds, which would hide an error. The parts are not.
        assert lam * score.control_cost - score.expected_reward == pytest.approx(best.cost)
        assert not score.note


@pytest.mark.parametrize("lam", [0.001, 1.0])
def test_p_star_on_ten_hunters_scores_as_its_own_samples_do(lam):
    # Its exact score is read off the solution. Samples sum p*'s conditionals along paths instead.
    game = StagHunt.load("field")
    best = solve(game, lam)
    score, sampled = (evaluate(best, game, lam, exact=e, samples=200, rng=0) for e in (None, False))
    assert score.exact
    paths = game.to_states(best.sample(20, rng=0))
    by_steps = Policy.log_prob_states(best.policy, paths)
    costs = lam * (by_steps - game.passive.log_prob(paths)) - game.payoffs.of_paths(paths)
    assert costs == pytest.approx(np.full(20, score.expected_cost), abs=1e-8)
    assert score.reverse_kl == pytest.approx(costs.mean() / lam + best.log_z, abs=1e-6)
    for name in ("forward_kl", "control_cost", "expected_reward", "stag_probability"):
        assert covers(sampled, score, name), name
    assert evaluate(best, game, 2.0, samples=200, rng=0).reverse_kl > 0.5


def test_four_hunters_on_five_by_five_are_scored_exactly():
    game = StagHunt.load("marathon").replace(horizon=4)
    bp = solve(game, 0.5, "bp").policy
    by_states, by_chains = (evaluate(p, game, 0.5, log=True) for p in (in_disguise(bp), bp))
    assert by_states.exact
    for name in ("reverse_kl", "forward_kl", "expected_cost", "stag_probability"):
        assert getattr(by_states, name) == pytest.approx(getattr(by_chains, name), rel=1e-9)


def test_a_missing_move_is_named_with_its_mass():
    table = np.full((2, 5, 5, 5), 0.2)
    table[1, 3, 3] = [0.25, 0, 0.25, 0.25, 0.25]
    mass = solve(DUO, 0.5).marginal(1, 1)[2, 3]
    own = evaluate(table, DUO, 0.5)
    assert f"hunter 1's move 'up' at t=0 from [3, 3], on which p* has mass {mass:.3g}" in own.note
    joint = lambda t, x: table[[0, 1], x[..., 0], x[..., 1]]  # noqa: E731
    for score in (own, evaluate(joint, DUO, 0.5), evaluate(joint, DUO, 0.5, exact=False, rng=0)):
        assert score.forward_kl == np.inf
        assert "up" in score.note
        assert score.reverse_kl == pytest.approx(own.reverse_kl, abs=4 * score.reverse_kl_se + 1e-9)


def test_a_missing_move_counts_even_if_its_mass_underflows():
    best = solve(DUO, 0.001).policy
    score = evaluate(lambda t, positions: best(t, positions), DUO, 0.001)
    assert score.forward_kl == np.inf
    assert "mass e^-" in score.note


def test_tables_lists_and_single_precision():
    policy, cells = random_policy(0, DUO), np.moveaxis(np.indices((5, 5, 5, 5)), 0, -1)
    table = np.array([policy(t, cells.reshape(-1, 2, 2)) for t in range(4)]).reshape(
        4, 5, 5, 5, 5, 2, 5
    )
    joint = (table[..., 0, :, None] * table[..., 1, None, :]).reshape(4, 5, 5, 5, 5, 25)
    expected = evaluate(policy, DUO, 1).reverse_kl
    for form in (table, joint, table.astype(np.float32), lambda t, x: policy(t, x).tolist()):
        assert evaluate(form, DUO, 1).reverse_kl == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda table: table[..., :4], "returned shape"),
        (lambda table: table * np.nan, "NaN"),
        (lambda table: table - [0.3, 0, 0, 0, -0.3], "negative"),
        (lambda table: table * 2, "sum to 2"),
        (lambda table: "left", "no array of numbers"),
    ],
)
def test_bad_probabilities_name_the_step_and_state(spoil, message):
    def policy(t, positions):
        return spoil(uniform(t, positions)) if t == 2 else uniform(t, positions)

    with pytest.raises(ValueError, match=rf"t=2, state \[\[\d, \d\], \[\d, \d\]\].*{message}"):
        evaluate(policy, DUO, 1)


def test_a_policy_for_another_game_is_refused():
    with pytest.raises(ValueError, match="was made for"):
        evaluate(solve(DUO, 1), DUO.replace(horizon=5), 1)


def covers(score, truth, name):
    value, se = getattr(score, name), getattr(score, f"{name}_se")
    if getattr(score, f"{name}_kind", "") == "lower bound":
        return getattr(score, f"{name}_lower") <= getattr(truth, name) + 1e-9
    return abs(value - getattr(truth, name)) <= 1.96 * se + 1e-9


@pytest.mark.parametrize("lam", [0.05, 0.1, 1.0])
@pytest.mark.parametrize(
    "game", [DUO, StagHunt.load("duo-path"), StagHunt.random((7, 7), 4, 6, rng=1)], ids=repr
)
def test_sampled_intervals_cover_the_truth(game, lam):
    policy, runs = solve(game, lam, "bp").policy, 25
    truth = evaluate(policy, game, lam)
    scores = [evaluate(policy, game, lam, exact=False, samples=400, rng=k) for k in range(runs)]
    assert not any(score.exact for score in scores)
    for name in (
        "reverse_kl",
        "forward_kl",
        "expected_cost",
        "expected_reward",
        "stag_probability",
    ):
        misses = sum(not covers(score, truth, name) for score in scores)
        assert misses <= 0.05 * runs + 3 * np.sqrt(0.05 * 0.95 * runs), name


def test_rare_events_turn_an_estimate_into_a_lower_bound():
    cold, warm = (evaluate(solve(DUO, v, "bp"), DUO, v, exact=False, rng=0) for v in (0.05, 1))
    assert (cold.forward_kl_kind, warm.forward_kl_kind) == ("lower bound", "estimate")
    assert "lower bound" in str(cold)
    assert cold.forward_kl_lower <= cold.forward_kl
    assert warm.forward_kl_lower is None


def test_ten_hunters_are_sampled():
    game = StagHunt.load("field")
    bp = solve(game, 1, "bp").policy
    score, truth = evaluate(in_disguise(bp), game, 1, log=True, rng=0), evaluate(bp, game, 1)
    assert (score.exact, score.samples, truth.exact) == (False, 10_000, True)
    for name in ("reverse_kl", "forward_kl", "control_cost", "stag_probability"):
        error = getattr(score, f"{name}_se")
        assert 0 < error < 0.1
        assert getattr(score, name) == pytest.approx(getattr(truth, name), abs=4 * error)
    with pytest.raises(TooLargeError, match="exact=True"):
        evaluate(uniform, game, 1, exact=True)


def test_without_a_plan_there_is_a_cost_but_no_kl():
    game = StagHunt.load("field-path").replace(horizon=12)
    walk = passive_policy(game)
    truth, score = (
        evaluate(walk, game, 1, exact=True),
        evaluate(walk.__call__, game, 1, reference="exact", rng=0),
    )
    assert (score.reverse_kl, score.forward_kl, score.reverse_kl_kind) == (
        None,
        None,
        "unavailable",
    )
    assert "would need" in score.note
    assert score.expected_cost == pytest.approx(truth.expected_cost, abs=4 * score.expected_cost_se)


@settings(max_examples=15)
@given(seeds)
def test_diagnosis_splits_the_kl_by_prefix(seed):
    game = random_game(seed)
    policy, everything = random_policy(seed, game), enumerate_game(game)
    found = diagnose(policy, game, 0.7)
    for t in range(game.horizon):
        prefixes = everything.moves[:, : t + 1].reshape(len(everything.moves), -1)
        which = np.unique(prefixes, axis=0, return_inverse=True)[1]
        both = (everything.log_policy(policy), everything.log_optimal(0.7))
        ours, best = (np.log(np.bincount(which, np.exp(log_p))) for log_p in both)
        so_far = found.by_time[: t + 1].sum()
        assert so_far.reverse_kl == pytest.approx(divergence(ours, best), abs=1e-9)
        assert so_far.forward_kl == pytest.approx(divergence(best, ours), abs=1e-9)


@pytest.mark.parametrize("name", ["duo", "field"])
def test_diagnosis_finds_a_planted_fault(name):
    game = StagHunt.load(name)
    walk = passive_policy(game)

    def policy(t, positions):
        table = walk(t, positions)
        if t == 0:
            table[:, 1] = [0.96, 0.01, 0.01, 0.01, 0.01]
        return table

    found = diagnose(policy, game, 100, samples=300, rng=0)
    assert found.by_time.reverse_kl.idxmax() == found.states.t[0] == 0
    row = found.moves.query("t == 0 and hunter == 1 and move == 'stay'").iloc[0]
    assert (row.policy, row.optimal) == pytest.approx((0.96, 0.2), abs=0.01)
    assert "0.96 | 0.2" in str(found)


@pytest.mark.parametrize(("lam", "forward"), [(0.1, 1.58), (1, 0.10)])
def test_floor_of_the_thesis_features(lam, forward):
    # Two decimals of a separate implementation's values.
    floors = {name: floor(DUO, lam, name) for name in ("centralized", "stationary", "distributed")}
    assert round(floors["centralized"].forward_kl, 2) == forward
    assert all(floors["stationary"].forward_kl <= found.forward_kl for found in floors.values())


@pytest.mark.parametrize("policy_class", ["stationary", "independent", "features"])
def test_floors_agree_with_direct_minimisation(policy_class):
    game = StagHunt(shape=(1, 2), horizon=2, hunters=[(0, 0)] * 2, stags=[(0, 1)], hares=[(0, 0)])
    everything = enumerate_game(game)
    log_best = everything.log_optimal(0.7)

    def features(t, positions, arrivals):
        columns = arrivals[..., 1]
        return np.stack([columns.sum(axis=1) * t, columns.prod(axis=1)], axis=1)

    # With two cells, a path is the columns that the hunters arrive in.
    columns = everything.paths[..., 1]
    state, rows = columns @ [2, 1], np.arange(len(columns))

    def forward_kl(theta):
        log_p = 0.0
        for t in range(2):
            if policy_class == "stationary":
                steps = softmax(theta[:16].reshape(4, 4), axis=1)[state[:, t]]
            elif policy_class == "independent":
                own = softmax(theta.reshape(2, 4, 2, 2), axis=3)[t, state[:, t]]
                steps = (own[:, 0, :, None] * own[:, 1, None]).reshape(-1, 4)
            else:
                logits = np.array([0, 1, 1, 2]) * t * theta[0] + np.array([0, 0, 0, 1]) * theta[1]
                steps = np.tile(softmax(logits), (len(rows), 1))
            log_p += np.log(steps[rows, state[:, t + 1]])
        return divergence(log_best, log_p)

    found = floor(game, 0.7, features if policy_class == "features" else policy_class)
    assert found.forward_kl == pytest.approx(minimize(forward_kl, np.zeros(32)).fun, abs=1e-6)
    assert found.forward_kl > 1e-3
    assert evaluate(found.policy, game, 0.7).reverse_kl == pytest.approx(found.reverse_kl)


def test_a_floor_does_not_depend_on_how_features_are_written():
    buffer = np.empty((10**5, 2))

    def fresh(t, positions, arrivals):
        distance = abs(arrivals - 2).sum(axis=(1, 2))
        return np.stack([distance, t * distance], axis=1)

    def reusing(t, positions, arrivals):
        buffer[: len(arrivals)] = fresh(t, positions, arrivals)
        return buffer[: len(arrivals)]

    def marking(too_far):
        def features(t, positions, arrivals):
            distances = abs(arrivals - 2).sum(axis=2)
            return np.where(distances.max(axis=1) > 3 - t, too_far, distances.sum(axis=1))[:, None]

        return features

    assert floor(DUO, 0.3, reusing).forward_kl == floor(DUO, 0.3, fresh).forward_kl
    floors = [floor(DUO, 0.001, marking(too_far)).forward_kl for too_far in (1e4, 1e8, 1e12)]
    assert floors == pytest.approx([floors[0]] * 3, abs=1e-6)


def test_unseen_moves_widen_the_error_of_the_control_cost():
    def nearly_still(t, positions):
        return np.broadcast_to([1 - 4e-5, 1e-5, 1e-5, 1e-5, 1e-5], (len(positions), 2, 5))

    truth = evaluate(nearly_still, DUO, 1)
    score = evaluate(nearly_still, DUO, 1, exact=np.False_, samples=1000, rng=1)
    assert not score.exact
    assert covers(score, truth, "control_cost")


def test_the_score_of_unconverged_bp_says_so():
    game = StagHunt.load("field")
    assert "not converged" in evaluate(solve(game, 0.1, "bp", max_iterations=1), game, 0.1).note


def test_a_lower_bound_allows_for_unseen_paths_that_diverge_less():
    # p* takes the second move once in 2,000 times, where the walk is nearer to it.
    problem = Problem([[0.5, 0.5], [0.5, 0.5]], [0], 1, [StateReward([7.6, 0])])
    truth = evaluate(passive_policy(problem), problem, 1).forward_kl
    terms = np.full(200, np.log(2 / (1 + np.exp(-7.6))))  # a sample that never sees it
    bound = mean_of(terms, 1000.0).divergence()
    assert bound.kind == "lower bound"
    assert 0.95 * truth < bound.lower <= truth
