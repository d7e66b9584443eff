"""How the thesis's learners weigh a batch of rollouts by their returns."""

from typing import NamedTuple

from inference.support.arrays import Floats
from inference.support.compiled import kernel
from inference.support.logspace import exp_in_place
from klcontrol.model.payoffs import Earnings
from policy_gradient.rollouts.vectors import absolute_sum, largest


class Weighting(NamedTuple):
    """A rollout weighs exp(return), or else return + ``baseline``, before normalising."""

    exponential: bool
    baseline: float = 0.0


def controller_rewards(paid: Earnings, independent: bool, split: bool = False) -> Floats:
    """(controller, state): the team's reward, or a hunter's own, or if ``split`` its share."""
    return (paid.shares if split else paid.own).T if independent else paid.team[None]


@kernel
def weigh(returns: Floats, exponential: bool, baseline: float) -> None:
    """Turn returns (controller, rollout) into weights whose magnitudes sum to 1 in each row."""
    for controller in range(len(returns)):
        row = returns[controller]
        shift = -largest(row) if exponential else baseline
        for i in range(len(row)):
            row[i] += shift
        if exponential:
            exp_in_place(row, len(row))
        total = absolute_sum(row)
        scale = 1 / total if total > 1e-300 else 0.0
        for i in range(len(row)):
            row[i] *= scale
