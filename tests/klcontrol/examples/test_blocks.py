"""The blocks world, against its paper and a recursion written from its definition."""

import itertools
import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import entropy

import klcontrol
from klcontrol import TooLargeError, ZeroWeightError, examples, solve
from klcontrol.examples import blocks_world


def partition_function(heights, horizon, goal, lam):
    @cache
    def ahead(heights, steps):
        if not steps:
            return float(goal in (None, heights))
        total = 0.0
        for site, shift in itertools.product(range(len(heights)), (-1, 0, 1)):
            after = list(heights)
            after[site] -= 1
            after[(site + shift) % len(after)] += 1
            if min(after) >= 0:
                weight = 1.0 if goal else np.exp(-entropy(after) / lam)
                total += weight * ahead(tuple(after), steps - 1)
        return total / (3 * len(heights))

    return ahead(heights, horizon)


@settings(max_examples=30)
@given(st.lists(st.integers(0, 2), min_size=2, max_size=5).filter(sum), st.booleans(), st.data())
def test_log_z_follows_the_definition_merged_or_not(heights, merge, data):
    goal = data.draw(st.none() | st.permutations(heights).map(tuple))
    problem, z = (
        blocks_world(heights, 4, goal, merge=merge),
        partition_function(tuple(heights), 4, goal, 0.5),
    )
    if z:
        assert solve(problem, 0.5).log_z == pytest.approx(np.log(z), abs=1e-10)
    else:
        with pytest.raises(ZeroWeightError):
            solve(problem, 0.5)


def test_a_ring_whose_codes_pass_64_bits():
    heights = (2, 0, 0) + (0,) * 38
    wanted = np.log(partition_function(heights, 3, None, 1.0))
    assert solve(blocks_world(heights, 3, merge=True), 1.0).log_z == pytest.approx(wanted)


def test_the_papers_figure_4():
    world = blocks_world((4, 0, 0, 0), 8, goal=(0, 0, 4, 0))
    best = solve(world, 1.0)
    assert np.exp(best.log_z) == pytest.approx(588 / 12**8)
    first, chances = best.sparse_marginal(1, 0)
    assert sorted(first[chances > 0].tolist()) == [[3, 0, 0, 1], [3, 1, 0, 0]]
    assert chances[chances > 0] == pytest.approx(0.5)
    states = world.starts[None]
    for t in range(4):
        states = world.step(states, best.policy(t, world.to_positions(states)).argmax()[None, None])
    assert world.to_positions(states).tolist() == [[[1, 1, 1, 1]]]


def test_a_value_from_a_separate_implementation():
    assert solve(blocks_world((2, 2, 2, 2), 10), 0.1).log_z == pytest.approx(
        -71.213606206, abs=1e-9
    )


def test_merging_keeps_the_value_of_any_arrangement():
    asked = [[(0, 1, 3, 2, 0)], [(2, 3, 1, 0, 0)], [(6, 0, 0, 0, 0)]]
    apart, merged = (solve(blocks_world((2, 1, 1, 1, 1), 6, merge=m), 0.3) for m in (False, True))
    assert merged.problem.state_shape < apart.problem.state_shape
    assert merged.value(2, asked) == pytest.approx(apart.value(2, asked))
    assert np.isfinite(merged.log_prob(merged.sample(5, rng=0))).all()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (((1.5, 2), 3), "whole numbers"),
        (((0, 0), 3), "must hold 1 to"),
        (((2, 1), 3, (1, 1)), "goal must put 3 blocks on 2 sites"),
        (((2, 1), 0), "horizon"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        blocks_world(*arguments)


def test_too_many_blocks_are_refused():
    with pytest.raises(TooLargeError, match="which is the limit"):
        blocks_world((10,) * 10, 5)


def test_the_examples_use_public_names_alone():
    source = "".join(
        path.read_text("utf-8") for path in Path(examples.__file__).parent.glob("*.py")
    )
    assert not re.search(r"(from|import) (inference|klcontrol\.(?!examples))", source)
    for names in re.findall(r"from klcontrol import (.*)", source):
        assert set(names.split(", ")) <= set(klcontrol.__all__)
