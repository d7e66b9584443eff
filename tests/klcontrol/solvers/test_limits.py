"""A limit that was given to `solve` holds for everything that the solution does."""

import tracemalloc

import numpy as np
import pytest

from klcontrol import StagHunt, TooLargeError, plan, solve


@pytest.mark.parametrize("method", ["exact", "bp", "bp-coordinated"])
def test_a_solution_keeps_the_memory_limit(method):
    game = StagHunt.random((400, 400), 4, 2, rng=0)
    found = solve(game, 1.0, method, memory_limit="10 MB")
    assert found.sample(10, rng=0).shape == (10, 5, 2, 2)
    with pytest.raises(TooLargeError, match="limit is 10 MB"):
        found.sample(10**5)
    with pytest.raises(TooLargeError, match="limit is 10 MB"):
        _ = found.marginals


@pytest.mark.parametrize("question", ["__call__", "marginals", "act"])
def test_the_policy_keeps_the_memory_limit(question):
    game = StagHunt.load("duo")
    ask = getattr(solve(game, 1.0, memory_limit="10 MB").policy, question)
    assert len(ask(0, [game.hunters] * 10)) == 10
    with pytest.raises(TooLargeError, match="limit is 10 MB"):
        ask(0, np.tile(game.hunters, (10**5, 1, 1)))


def test_a_plan_is_given_where_even_the_graph_is_too_large():
    game = StagHunt.random((100, 100), 1000, 6, rng=0)
    chosen = plan(game, memory_limit="100 MB")
    assert not chosen.fits
    assert chosen.summary()["memory"] > 1e8
    assert "100 MB" in str(chosen)


def test_many_stags_do_not_take_a_summary_past_the_limit():
    game = StagHunt.random((20, 20), 10, 2, 10, 300, cost="path", rng=0)
    solve(game.replace(horizon=2), 0.7).summary()  # compiles
    tracemalloc.start()
    try:
        solve(game, 0.7, memory_limit=20e6).summary()
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
