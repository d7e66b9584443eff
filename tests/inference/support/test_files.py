"""Files are replaced whole, or left as they were."""

import os

import pytest

from inference import FactorGraph, write_uai
from inference.support.files import atomic_write
from klcontrol import StagHunt


def write_model(path):
    graph = FactorGraph({"a": 2})
    graph.evidence = {"a": 1}
    write_uai(graph, path)


@pytest.mark.parametrize("write", [write_model, StagHunt.load("duo").save])
def test_a_full_disk_leaves_the_older_files(tmp_path, monkeypatch, write):
    def full(_):
        raise OSError("no space left")

    older = {"old": "model", "old.evid": "evidence"}
    for name, text in older.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="no space"):
        write(tmp_path / "old")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == older


@pytest.mark.parametrize("follow", [True, False])
def test_links_and_permissions(tmp_path, follow):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_text("old")
    real.chmod(0o600)
    link.symlink_to(real)
    with atomic_write(link, follow_links=follow) as file:
        file.write(b"new")
    assert (link.read_text(), link.is_symlink()) == ("new", follow)
    assert (real.read_text(), real.stat().st_mode & 0o777) == ("new" if follow else "old", 0o600)


def test_a_place_that_cannot_hold_a_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no folder .*absent"):
        write_model(tmp_path / "absent" / "m.uai")
    (tmp_path / "folder").mkdir()
    with pytest.raises(IsADirectoryError, match="folder"):
        write_model(tmp_path / "folder")
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]
