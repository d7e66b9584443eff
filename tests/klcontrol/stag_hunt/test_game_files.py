import json
import pickle
import re
from xml.etree import ElementTree

import numpy as np
import pytest

from inference.support.errors import TooLargeError
from klcontrol import StagHunt
from klcontrol.stag_hunt.files import presets

KEYS = {
    "shape": [2, 4],
    "horizon": 3,
    "hunters": [[0, 0], [1, 1], [1, 3]],
    "hares": [[1, 0]],
    "stags": [[0, 1]],
    "walls": [[0, 3]],
    "cost": "path",
    "hare_reward": 1.5,
    "stag_reward": 4.0,
    "stag_pays": "each",
    "quorum": 3,
}
TOML = "".join(f"{key} = {json.dumps(value)}\n" for key, value in KEYS.items())
RULES = {key: KEYS[key] for key in list(KEYS)[6:]} | {"horizon": 3}


@pytest.fixture
def load(tmp_path):
    def load_text(text, name="game.toml", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return StagHunt.load(tmp_path / name)

    return load_text


def reward(game, t, cells):
    return game.reward(t, game.to_states([cells]))[0]


def test_every_key_has_its_effect(load):
    game = load(TOML)
    assert game.to_dict() == KEYS
    assert reward(game, 1, [[0, 1]] * 3) == 12
    assert reward(game, 1, [[0, 1], [0, 1], [1, 0]]) == 1.5
    assert reward(game.replace(quorum=2, stag_pays="team"), 1, [[0, 1], [0, 1], [1, 0]]) == 5.5
    assert [reward(game.replace(cost="end"), t, [[1, 0]] * 3) for t in (2, 3)] == [0, 4.5]
    beside_the_wall = np.exp(game.passive.moves(game.starts)[1][2])
    np.testing.assert_allclose(beside_the_wall, [0.5, 0, 0, 0.5, 0])


def test_defaults():
    keys = StagHunt((1, 1), 1, [(0, 0)]).to_dict()
    assert list(keys.values())[3:] == [[], [], [], "end", 1, 3, "team", 2]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("\ufeff" + TOML.replace("\n", "\r\n\r\n"), "game.toml"),
        (TOML.upper(), "game.TOML"),
        (TOML.replace("horizon = 3", 'horizon = "3" # steps'), "game.txt"),
        ("\ufeff" + json.dumps(dict(reversed(KEYS.items()))).upper(), "game.JSON"),
    ],
)
def test_files_as_people_save_them(load, text, name):
    assert load(text, name).to_dict() == KEYS


@pytest.mark.parametrize("drawing", ["\n  H S . #\n  h H . H\n", ["HS.#", "hH.H"]])
def test_a_map_stands_for_the_layout(load, drawing):
    assert load(json.dumps(RULES | {"map": drawing}), "game.json").to_dict() == KEYS
    both = StagHunt(map=drawing, shape=(2, 4), hunters=np.array(KEYS["hunters"]), **RULES)
    assert both.to_dict() == KEYS
    assert StagHunt.load("maze").replace(map=drawing, **RULES).to_dict() == KEYS


def test_hunters_listed_beside_a_map_may_share_prey():
    assert StagHunt(map="hS", horizon=1, hunters=[(0, 1)] * 2).starts.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"horizn": 3}, "did you mean 'horizon'"),
        ({"Horizon": 3}, "'horizon' is given twice"),
        ({"horizon": 0}, "horizon must be greater than or equal to 1"),
        ({"horizon": 2.5}, "horizon must be a valid integer"),
        ({"horizon": True}, "horizon must be a number"),
        ({"shape": [4]}, "shape must be [rows, columns]"),
        ({"hunters": []}, "at least one"),
        ({"hunters": [0, 0]}, "hunters[0] must be [row, column]"),
        ({"hunters": [[0, 0, 0]]}, "hunters[0] must be [row, column]"),
        ({"hunters": [[2, 0]]}, "hunters[0] = [2, 0] is off the 2×4 grid"),
        ({"hares": [[0, -1]]}, "hares[0] = [0, -1] is off"),
        ({"stags": [[0, 3]]}, "stags[0] = [0, 3] is in a wall"),
        ({"stags": [[1, 0]]}, "two prey are on the cell [1, 0]"),
        ({"cost": "final"}, "cost must be 'end' or 'path'"),
        ({"hare_reward": -1}, "hare_reward must be greater than or equal to 0"),
        ({"stag_reward": float("nan")}, "stag_reward must be a finite number"),
        ({"quorum": 0}, "quorum must be"),
        ({"map": "HS\n."}, "row 1 has 1 cells"),
        ({"map": "Hx"}, "'x' at [0, 1]"),
        ({"map": "H."}, "shape is given both"),
    ],
)
def test_errors_name_the_file_and_the_cause(load, change, message):
    with pytest.raises(ValueError, match=r"game\.json: .*" + re.escape(message)):
        load(json.dumps(KEYS | change), "game.json")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((" \n",), "the file is empty"),
        (("horizon = 3",), "the key 'shape' is missing"),
        (("horizon =\xa03",), r"not valid TOML.*line 1.*near 'horizon =\\xa03'"),
        (('{"horizon": 3,\n', "g.json"), "not valid JSON"),
        (("[" * 100_000, "g.json"), "not valid JSON"),
        (('{"horizon": 3, "horizon": 4}', "g.json"), "given twice"),
        (("[]", "g.json"), "got a list"),
        ((TOML, "g.toml", "utf-16"), "save it as UTF-8"),
    ],
    ids=range(8),
)
def test_files_that_are_no_game(load, arguments, message):
    with pytest.raises(ValueError, match=message):
        load(*arguments)


@pytest.mark.parametrize(
    "change",
    [
        {"shape": [10**6, 10**6]},
        {"horizon": 10**9},
        {"hunters": [[0, 0]] * 100_001},
        {"shape": [2, 4000], "horizon": 10_000, "stags": [[1, c] for c in range(1, 4000)]},
    ],
)
def test_limits(load, change):
    with pytest.raises(TooLargeError, match="past the limit"):
        load(json.dumps(KEYS | change), "game.json")


def test_a_huge_file_is_not_read(tmp_path):
    with (tmp_path / "game.toml").open("wb") as file:
        file.truncate(10**8)
    with pytest.raises(TooLargeError, match="bytes"):
        StagHunt.load(tmp_path / "game.toml")


def test_names_of_presets_and_files(load):
    assert StagHunt.load("DUO") == StagHunt.load("duo")
    assert (load(TOML).name, load('Name = "mine"\n' + TOML).name) == ("game", "mine")
    with pytest.raises(ValueError, match="did you mean 'field'"):
        StagHunt.load("feild")
    with pytest.raises(FileNotFoundError, match="no game file"):
        StagHunt.load("nowhere.toml")


@pytest.mark.parametrize("preset", presets())
def test_a_game_survives_saving_and_pickling(preset, tmp_path):
    game = StagHunt.load(preset)
    for name in ("copy.toml", "copy.json"):
        game.save(tmp_path / name)
        assert StagHunt.load(tmp_path / name) == game
    copy = pickle.loads(pickle.dumps(game))
    assert (copy, hash(copy), copy.name) == (game, hash(game), preset)


def test_a_game_changes_only_by_replace():
    game = StagHunt(**KEYS)
    assert game.replace(horizon=9).to_dict() == KEYS | {"horizon": 9}
    assert game.to_dict() == KEYS
    with pytest.raises(AttributeError, match="replace"):
        game.horizon = 9
    with pytest.raises(ValueError, match="did you mean 'quorum'"):
        game.replace(quorom=1)


def test_random_layouts():
    game = StagHunt.random((5, 5), 3, 10, rng=0)
    assert (len(game.hunters), len(game.hares), len(game.stags)) == (10, 20, 5)
    assert game == StagHunt.random((5, 5), 3, 10, rng=0) != StagHunt.random((5, 5), 3, 10, rng=1)
    with pytest.raises(ValueError, match="do not fit"):
        StagHunt.random((5, 5), 3, 11)
    with pytest.raises(TooLargeError):
        StagHunt.random((10**6, 10**6))


def test_the_notebook_picture_keeps_names_as_text():
    game = StagHunt(**KEYS, name="<script>&")
    page = ElementTree.fromstring(
        game._repr_html_().replace("&emsp;", " ").replace("<br>", "<br/>")
    )
    assert page.find(".//b").text == game.name
    centres = [[int(dot.get("cy")), int(dot.get("cx"))] for dot in page.iter("circle")]
    assert centres == KEYS["hunters"]
