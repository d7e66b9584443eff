import numpy as np
import pytest
from matplotlib import pyplot
from PIL import Image

from comparisons import occupancy_of, plot_occupancy
from comparisons.plots.animation import animate_hunt
from klcontrol import StagHunt, passive_policy, solve

GAME = StagHunt(map=["H.S", "h#H"], horizon=3)


def always(move, game):
    return lambda t, positions: np.tile(np.eye(5)[move], (len(positions), game.n_agents, 1))


def test_every_route_gives_the_exact_marginals():
    other = solve(GAME, 0.4)
    for policy in (other, lambda t, positions: other.policy(t, positions)):
        found = occupancy_of(policy, GAME, 1.0)
        assert found.samples == 0
        np.testing.assert_allclose(found.policy, other.marginals, atol=1e-12)
        np.testing.assert_allclose(found.optimal, solve(GAME, 1.0).marginals, atol=1e-12)
    walk, unrewarded = passive_policy(GAME), solve(GAME.replace(hares=[], stags=[]), 1.0)
    for policy in (walk, lambda t, positions: walk(t, positions)):
        np.testing.assert_allclose(occupancy_of(policy, GAME, 1.0).policy, unrewarded.marginals)


def test_a_large_game_is_sampled_and_says_so():
    game = StagHunt.load("field")
    walk, n = passive_policy(game), 2000
    found = occupancy_of(lambda t, positions: walk(t, positions), game, 1.0, samples=n, rng=0)
    exact = occupancy_of(walk, game, 1.0).policy
    assert found.kind == "2,000 samples"
    assert (abs(found.policy - exact) <= 5 * np.sqrt(exact / n) + 3 / n).all()


def test_the_maps_show_the_policy_above_p_star():
    figure = plot_occupancy(always(4, GAME), GAME, 1.0, times=[1, 3], hunter=0)
    maps = [ax.images[-1].get_array().filled(0) for ax in figure.axes[:4]]
    pyplot.close(figure)
    assert [np.argwhere(found).tolist() for found in maps[:2]] == [[[0, 1]], [[0, 2]]]
    np.testing.assert_allclose(maps[3], solve(GAME, 1.0).marginal(3, 0))
    with pytest.raises(ValueError, match="steps up to 3"):
        plot_occupancy(always(0, GAME), GAME, 1.0, times=[4])


def test_prey_do_not_hide_the_hunters_on_them():
    game = StagHunt.load("field")
    figure = plot_occupancy(passive_policy(game), game, 0.5)
    figure.set_dpi(200)
    figure.canvas.draw()
    pixels, last = np.asarray(figure.canvas.buffer_rgba()), figure.axes[9]
    hunters = solve(game, 0.5).marginals[-1].sum(axis=0)
    assert max(hunters[cell] for cell in game.stags) > 1
    for row, column in (*game.stags, *game.hares):
        x, y = last.transData.transform((column, row)).astype(int)
        expected = last.images[-1].to_rgba(hunters[row, column], bytes=True)
        np.testing.assert_allclose(pixels[len(pixels) - 1 - y, x], expected, atol=3)
    pyplot.close(figure)


def test_the_animation_ends_where_the_hunt_does(tmp_path):
    path = [[[0, 0], [1, 2]], [[0, 1], [1, 2]], [[0, 1], [0, 2]], [[0, 2], [0, 2]]]
    figure, ax = pyplot.subplots(figsize=(2, 2))
    animation = animate_hunt(GAME, path, ax=ax)
    animation.save(tmp_path / "hunt.gif", writer="pillow")
    pyplot.close(figure)
    with Image.open(tmp_path / "hunt.gif") as gif:
        assert gif.n_frames > len(path)
    assert ax.get_title() == "t = 3, reward so far 3"
    assert ax.collections[-1].get_offsets().round().tolist() == [[2, 0], [2, 0]]
    with pytest.raises(ValueError, match="illegal move"):
        animate_hunt(GAME, [path[0], path[3], path[3], path[3]])
