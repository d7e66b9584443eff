"""Saving and loading learned policies."""

import io
import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest

from klcontrol import StagHunt
from policy_gradient import CONTROLS, load_policy, train

DUO, MAZE = StagHunt.load("duo"), StagHunt.load("maze")
STORED = Path(__file__).with_name("saved_policies")


def quick(method="ce", control="centralized", game=DUO):
    return train(game, 0.5, method, control, 3, 50, vision=(1, 2), rng=0).policy


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "hunt.policy"
    quick().save(path)
    return path


def rewrite(path, theta=None, **changes):
    with zipfile.ZipFile(path) as archive:
        header, weights = json.loads(archive.read("policy.json")), archive.read("theta.npy")
    if theta is not None:
        np.save(buffer := io.BytesIO(), theta)
        weights = buffer.getvalue()
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("policy.json", json.dumps(header | changes))
        archive.writestr("theta.npy", weights)


@pytest.mark.parametrize("control", CONTROLS)
@pytest.mark.parametrize("method", ["reinforce", "ce", "natural"])
def test_a_policy_comes_back_the_same(tmp_path, method, control):
    policy, path = quick(method, control, MAZE), tmp_path / "policy"
    policy.save(path)
    loaded, paths = load_policy(str(path)), policy.sample(20, rng=0)
    assert np.array_equal(loaded.log_prob(paths), policy.log_prob(paths))
    assert (loaded.problem, loaded.problem.name) == (MAZE, "maze")
    assert loaded.trained_with == policy.trained_with
    loaded.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("name", ["grid", "window", "occupancy", "sight"])
def test_files_of_version_1_keep_their_meaning(name):
    expected = json.loads((STORED / "log_probs.json").read_bytes())
    policy = load_policy(STORED / f"{name}.policy")
    assert policy.log_prob(expected["paths"]) == pytest.approx(expected[name])


@pytest.mark.parametrize("name", ["itineraries", "joint", "desirability"])
def test_files_for_any_problem_keep_their_meaning(name):
    paths, log_probs = json.loads((STORED / "problems.json").read_bytes())[name]
    assert load_policy(STORED / f"{name}.policy").log_prob(paths) == pytest.approx(log_probs)


def test_dynamics_that_point_outside_their_states_are_refused(tmp_path):
    with (
        zipfile.ZipFile(STORED / "joint.policy") as whole,
        zipfile.ZipFile(tmp_path / "p", "w") as changed,
    ):
        for name in whole.namelist():
            content = whole.read(name)
            changed.writestr(name, content[:-1] + b"\x7f" if "targets" in name else content)
    with pytest.raises(ValueError, match="damaged: its dynamics"):
        load_policy(tmp_path / "p")


@pytest.mark.parametrize("method", ["ce", "natural"])
def test_only_a_distributed_policy_plays_another_layout(tmp_path, method):
    path = tmp_path / "policy"
    quick(method, "distributed").save(path)
    assert load_policy(path, MAZE).sample(2, rng=0).shape == (2, 7, 3, 2)
    quick(method).save(path)
    assert load_policy(path, DUO.replace(cost="path")).problem.cost == "path"
    with pytest.raises(ValueError, match=r"shape = \(5, 5\).*\(4, 6\)"):
        load_policy(path, MAZE)
    with pytest.raises(ValueError, match="stags"):
        load_policy(path, DUO.replace(stags=[(2, 1)]))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "version 2.*upgrade"),
        ({"format": "other"}, "not a saved policy"),
        ({"features": "neural"}, "unknown feature set"),
        ({"game": MAZE.to_dict()}, "do not match"),
        ({"game": 3}, "damaged"),
        ({"trained_with": None}, "damaged"),
        ({"theta": np.zeros(13)}, r"shape \(14,\)"),
        ({"theta": np.full(14, np.nan)}, "NaN"),
        ({"theta": np.array([None] * 14)}, "floating-point"),
    ],
)
def test_a_changed_file_is_refused_by_name(saved, changes, message):
    rewrite(saved, **changes)
    with pytest.raises(ValueError, match=f"hunt.policy: .*{message}"):
        load_policy(saved)


def test_damage_never_gives_other_weights(saved):
    whole, theta, refused = saved.read_bytes(), load_policy(saved).theta, 0
    cut = [whole[:k] for k in range(0, len(whole), 20)]
    flipped = [whole[:k] + bytes([whole[k] ^ 0x14]) + whole[k + 1 :] for k in range(len(whole))]
    for content in cut + flipped:
        saved.write_bytes(content)
        try:
            assert np.array_equal(load_policy(saved).theta, theta)
        except ValueError as error:
            refused += saved.name in str(error)
        else:
            refused += 1
    assert refused == len(cut + flipped)


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    def full_disk(descriptor):
        raise OSError("no space left")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        quick("natural").save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_bad_paths_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="no folder"):
        quick().save(tmp_path / "missing" / "policy")
    with pytest.raises(IsADirectoryError, match=tmp_path.name):
        quick().save(tmp_path)
    with pytest.raises(FileNotFoundError, match="missing"):
        load_policy(tmp_path / "missing")
