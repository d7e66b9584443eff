"""A network is graded on what the environment showed it, in any game."""

from types import SimpleNamespace

import numpy as np
import pytest
from enumeration import divergence, enumerate_game, random_game
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import log_softmax, softmax

from comparisons import evaluate
from klcontrol import StagHunt, as_policy, observation_policy
from klcontrol.environment import CentralStagHunt, VectorStagHunt

DUO = StagHunt.load("duo")


def network(seen, outputs=5, leading=1):
    """Logits that depend on every entry of an observation, or of a history."""
    seen = seen["observation"] if isinstance(seen, dict) else seen
    inputs = seen.reshape(*seen.shape[:leading], -1).astype(float)
    return np.sin(inputs @ np.random.default_rng(0).normal(size=(inputs.shape[-1], outputs)))


def played_log_prob(game, truth, history, masked, **view):
    """Each path's log-probability under the network, from the environment's observations."""
    env = VectorStagHunt(game, len(truth.paths), **view)
    past, total = [env.reset()[0]], 0.0
    for t in range(game.horizon):
        seen = [s["observation"] if isinstance(s, dict) else s for s in past]
        logits = network(np.stack(seen, axis=2) if history else seen[-1], leading=2)
        moves, blocked = truth.moves[:, t, :, None], truth.blocked[:, t]
        chances = softmax(np.where(blocked & masked, -np.inf, logits), axis=-1)
        counted = (np.arange(5) == moves) | (blocked & (moves == 0))
        total += np.log((chances * counted).sum(axis=-1)).sum(axis=1)
        past.append(env.step(truth.moves[:, t])[0])
    return total


@settings(max_examples=24)
@given(st.integers(0, 10**6), st.sampled_from(["dict", "flat", "planes"]), *[st.booleans()] * 2)
def test_scores_match_enumeration(seed, observation, history, masked):
    view = {"observation": observation, "grid": (3, 5) if observation == "planes" else None}
    options = {"batched": True, "logits": True, "history": history, "masked": masked}
    policy = observation_policy(network, DUO if seed % 2 else None, **options, **view)
    game = random_game(seed)
    truth = enumerate_game(game)
    log_prob, best = played_log_prob(game, truth, history, masked, **view), truth.log_optimal(0.7)
    score = evaluate(policy, game, 0.7)
    assert score.exact
    assert score.reverse_kl == pytest.approx(divergence(log_prob, best), abs=1e-9)
    assert score.forward_kl == pytest.approx(divergence(best, log_prob), abs=1e-9)


@pytest.mark.parametrize("batched", [False, True])
def test_every_form_of_answer_is_the_same_policy(batched):
    def table(function, scale=None, **options):
        def answer(seen):
            return function(network(seen, leading=int(batched)))

        policy = observation_policy(answer, observation="flat", batched=batched, **options)
        return as_policy(policy, DUO, **scale or {})(1, [DUO.hunters, [(0, 0), (4, 2)]])

    def in_one_buffer(z):
        buffer = buffers.setdefault(z.shape, z)
        buffer[:] = z
        return buffer

    expected, buffers = table(lambda z: softmax(z, axis=-1)), {}
    for found in (
        table(lambda z: z, logits=True),
        table(lambda z: z, {"logits": True}),
        table(lambda z: log_softmax(z, axis=-1), {"log": True}),
        table(lambda z: SimpleNamespace(logits=z)),
        table(in_one_buffer, logits=True),
    ):
        np.testing.assert_allclose(found, expected)
    assert (
        table(lambda z: z.argmax(axis=-1))[0].argmax(-1).tolist() == expected[0].argmax(-1).tolist()
    )
    with pytest.raises(ValueError, match="needs logits=True"):
        table(lambda z: softmax(z, axis=-1), masked=True)


@pytest.mark.parametrize("observation", ["dict", "flat", "planes"])
@pytest.mark.parametrize("outputs", [10, 25])
def test_a_central_controller(observation, outputs):
    env = CentralStagHunt(DUO, observation=observation, joint=outputs == 25)
    env.reset()
    seen = env.step(1 * 5 + 4 if env.joint else [1, 4])[0]
    logits = network(seen, outputs, leading=0)

    def table(function, **options):
        def answer(seen):
            return function(network(seen, outputs, leading=0))

        policy = observation_policy(answer, observation=observation, central=True, **options)
        return as_policy(policy, DUO)(1, env.positions)

    shape = (25,) if env.joint else (2, 5)
    masked = np.where(env.action_masks(), logits, -np.inf).reshape(shape)
    np.testing.assert_allclose(table(lambda z: z, logits=True, masked=True), softmax(masked, -1))
    assert table(lambda z: 3 * 5 + 2 if env.joint else [3, 2]).argmax(-1).tolist() == [3, 2]


def test_misuse_is_named():
    with pytest.raises(ValueError, match="no game yet"):
        observation_policy(network)(0, DUO.hunters)
    with pytest.raises(ValueError, match="a list of 3"):
        evaluate(observation_policy([network] * 2), StagHunt.load("maze"), 1.0)
    with pytest.raises(ValueError, match=r"at least \(5, 5\)"):
        evaluate(observation_policy(network, observation="planes", grid=(4, 4)), DUO, 1.0)
