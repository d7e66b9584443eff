"""What frameworks return scores as its plain form does. The classes stand in for theirs."""

from functools import cached_property
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from comparisons import diagnose, evaluate, occupancy_of, policy_value
from klcontrol import Problem, StagHunt, as_policy, autoregressive_policy, history_policy, mixture

GAME = StagHunt((2, 3), 2, [(0, 0), (1, 2)], stags=[(0, 2)], hares=[(1, 0)])
WEIGHTS = np.random.default_rng(0).normal(size=(2, 5))


def logits(t, positions):
    return positions @ WEIGHTS + 3.0


class Tensor:
    """As in torch, NumPy gets nothing while there is a gradient or the type is bfloat16."""

    def __init__(self, values, obstacles=frozenset({"gradient", "device", "bfloat16"})):
        self.values, self.shape, self.obstacles = values, values.shape, obstacles

    def detach(self):
        return Tensor(self.values, self.obstacles - {"gradient"})

    def cpu(self):
        return Tensor(self.values, self.obstacles - {"device"})

    def double(self):
        return Tensor(self.values, self.obstacles - {"bfloat16"})

    def is_floating_point(self):
        return True

    def numpy(self):
        if self.obstacles:
            raise RuntimeError(str(self.obstacles))
        return self.values


class Categorical:
    """As in torch, one parameter is made from the other when asked for, and loses the tail."""

    def __init__(self, **parameter):
        vars(self).update({name: Tensor(values) for name, values in parameter.items()})

    @cached_property
    def logits(self):
        return Tensor(np.log(self.probs.values.clip(1e-7)))

    @cached_property
    def probs(self):
        return Tensor(softmax(self.logits.values.astype(np.float32), axis=-1))


class Heads(NamedTuple):
    logits: np.ndarray
    value: float


def in_bfloat16(values):
    mantissas, exponents = np.frexp(values)
    return np.ldexp(np.round(mantissas * 256) / 256, exponents)


FORMS = {
    "tensor": lambda x: Tensor(softmax(x, axis=-1)),
    "list of tensors": lambda x: [Tensor(row) for row in softmax(x, axis=-1)],
    "from logits": lambda x: Categorical(logits=x),
    "from probabilities": lambda x: Categorical(probs=softmax(x, axis=-1)),
    "wrapped": lambda x: SimpleNamespace(distribution=Categorical(logits=x)),
    "named tuple": lambda x: Heads(x, 0.0),
}


def kls(policy, game=GAME, **options):
    score = evaluate(policy, game, 1, **options)
    return score.reverse_kl, score.forward_kl


@pytest.mark.parametrize("form", FORMS)
def test_every_adapter_takes_it(form):
    def plain(t, x):
        return FORMS[form](logits(t, x))

    truth = kls(lambda t, x: softmax(logits(t, x), axis=-1))
    for policy in (
        plain,
        history_policy(lambda t, paths: plain(t, paths[:, -1])),
        autoregressive_policy(lambda t, x, earlier: plain(t, x[:, earlier.shape[1]])),
        mixture([plain, plain]),
    ):
        assert kls(policy) == pytest.approx(truth)


def test_a_list_has_a_distribution_for_each_hunter():
    def each(t, x):
        return [Categorical(logits=logits(t, x[:, k])) for k in range(2)]

    assert kls(each) == pytest.approx(kls(logits, logits=True))
    with pytest.raises(ValueError, match="leave out any value"):
        kls(lambda t, x: (Categorical(logits=logits(t, x)), np.zeros(len(x))))


@pytest.mark.parametrize("parameter", ["logits", "probs"])
def test_a_distribution_keeps_its_smallest_probabilities(parameter):
    def steep(t, x):
        return log_softmax(60 * logits(t, x), axis=-1)

    def policy(t, x):
        made = Categorical(
            **{parameter: steep(t, x) if parameter == "logits" else np.exp(steep(t, x))}
        )
        assert made.logits and made.probs  # noqa: PT018
        return made

    assert kls(policy) == pytest.approx(kls(steep, log=True))


def test_logits_are_taken_at_every_door():
    def chances(t, x):
        return softmax(logits(t, x), axis=-1)

    truth, cells = kls(chances), np.moveaxis(np.indices(GAME.shape), 0, -1)
    remembering = history_policy(lambda t, paths: logits(t, paths[:, -1]))
    table = Tensor(np.stack([logits(0, cells)] * 2))
    for policy in (logits, table, remembering, mixture([logits, remembering])):
        assert kls(policy, logits=True) == pytest.approx(truth)
        assert kls(as_policy(policy, GAME, logits=True)) == pytest.approx(truth)
    assert kls(mixture([logits, as_policy(chances, GAME)], logits=True)) == pytest.approx(truth)
    for door in (
        lambda f, **flag: diagnose(f, GAME, 1, **flag).score.reverse_kl,
        lambda f, **flag: occupancy_of(f, GAME, 1, **flag).policy,
        lambda f, **flag: float(policy_value(f, GAME, 1, 1, GAME.hunters, **flag)),
    ):
        assert door(logits, logits=True) == pytest.approx(door(chances))
    with pytest.raises(ValueError, match="logits=True"):
        kls(logits)
    for value, cause in ((np.nan, "NaN"), (np.inf, "inf"), (-np.inf, "sum to 0")):
        with pytest.raises(ValueError, match=cause):
            kls(lambda t, x, value=value: np.full((len(x), 2, 5), value), logits=True)


def test_a_large_negative_logit_masks_a_move_that_does_not_exist():
    problem = Problem([[0.5, 0.5], [0, 1]], [0], 2)

    def masked(t, x, mask=-1e9):
        return np.where(problem.passive.log_moves(x) > -np.inf, 0.0, mask)

    assert kls(masked, problem, logits=True) == pytest.approx((0, 0))
    with pytest.raises(ValueError, match="does not exist"):
        kls(lambda t, x: masked(t, x, -20), problem, logits=True)


def test_rows_in_bfloat16_sum_to_one_only_roughly():
    game = StagHunt((1, 2), 1, [(0, 0)] * 5, hares=[(0, 1)])
    rounded = in_bfloat16(np.full(5**5, -np.log(5**5)))
    assert abs(np.exp(rounded).sum() - 1) > 0.01
    truth = kls(lambda t, x: np.full((len(x), 5, 5), 0.2), game)
    assert kls(lambda t, x: np.tile(rounded, (len(x), 1)), game, log=True) == pytest.approx(truth)
    with pytest.raises(ValueError, match=r"sum to 1\.25"):
        kls(lambda t, x: np.full((len(x), 2, 5), 0.25))


@pytest.mark.parametrize("hunters", [1, 2, 5])
def test_whole_numbers_are_moves(hunters):
    game = StagHunt((1, 3), 2, [(0, k % 3) for k in range(hunters)], stags=[(0, 2)])

    def moves(t, x):
        return (x.sum(axis=-1) + t + 3) % 5

    truth = evaluate(lambda t, x: np.eye(5, dtype=int)[moves(t, x)], game, 1)
    in_turn = autoregressive_policy(lambda t, x, earlier: moves(t, x)[:, earlier.shape[1]])
    assert evaluate(moves, game, 1) == evaluate(moves, game, 1, logits=True) == truth
    assert kls(in_turn, game) == pytest.approx((truth.reverse_kl, np.inf))
    with pytest.raises(ValueError, match="the move 7 for hunter 0"):
        evaluate(lambda t, x: np.full(x.shape[:2], 7), game, 1)
    with pytest.raises(ValueError, match="integer type"):
        evaluate(lambda t, x: np.full(x.shape[:2], 0.2), game, 1)
