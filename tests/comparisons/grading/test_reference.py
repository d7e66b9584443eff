"""Scoring against a solution that the caller hands over."""

import numpy as np
import pytest

from comparisons import diagnose, evaluate, evaluate_log, floor, occupancy_of
from comparisons.comparing.tasks import task_reference
from comparisons.grading import reference
from inference.support.errors import TooLargeError
from inference.support.limits import ENVIRONMENT_VARIABLE, Limits
from klcontrol import StagHunt, solve

GAME, LAM = StagHunt.load("duo"), 0.5


def uniform(t, positions):
    return np.full((*positions.shape[:2], 5), 0.2)


def test_a_given_solution_gives_the_same_results_and_nothing_is_solved_again(monkeypatch):
    best = solve(GAME, LAM)
    paths = best.sample(50, rng=0)

    def results(**given):
        return [
            evaluate(uniform, GAME, LAM, **given),
            evaluate(uniform, GAME, LAM, exact=False, samples=100, rng=0, **given),
            diagnose(uniform, GAME, LAM, **given).summary(),
            occupancy_of(uniform, GAME, LAM, **given).policy.tolist(),
            floor(GAME, LAM, "independent", **given).summary(),
            evaluate_log(paths, GAME, LAM, rng=0, **given),
        ]

    expected = results()
    monkeypatch.delattr(reference, "solve_exactly")
    assert results(reference=best) == expected


def test_a_reference_that_is_not_this_p_star_is_refused():
    for wrong, options, cause in [
        (solve(GAME, 1.0), {}, "λ = 1.0"),
        (solve(GAME.replace(cost="path"), LAM), {}, "the very problem"),
        (solve(GAME, LAM, "bp"), {}, "method 'exact'"),
        (solve(GAME, LAM), {"memory_limit": "1 GB"}, "its own limits"),
    ]:
        with pytest.raises(ValueError, match=cause):
            evaluate(uniform, GAME, LAM, reference=wrong, **options)


def test_a_worker_holds_its_reference_but_no_refusal_that_more_memory_would_lift(monkeypatch):
    game = GAME.replace(horizon=3)
    monkeypatch.setenv(ENVIRONMENT_VARIABLE, "100")
    assert isinstance(task_reference(game, LAM, Limits()).refusal, TooLargeError)
    monkeypatch.delenv(ENVIRONMENT_VARIABLE)
    held = task_reference(game, LAM, Limits())
    assert task_reference(game, LAM, Limits()) is held
    assert task_reference(game, 2.0, Limits()).solution.log_z == solve(game, 2.0).log_z
