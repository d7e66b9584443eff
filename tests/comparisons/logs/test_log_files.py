import re
import zipfile

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import coo_array

from comparisons.logs.reading import read_log, write_log
from inference.support.errors import TooLargeError
from klcontrol import Problem, StagHunt

GAME = StagHunt(map=["H.S", "#.H"], horizon=1)
PATHS = [[[[0, 0], [1, 2]], [[0, 1], [0, 2]]], [[[0, 0], [1, 2]], [[0, 0], [1, 1]]]]
CSV = """episode,t,hunter,row,column,log_prob
b,0,0,0,0,-1.5
b,0,1,1,2,-1.5
b,1,0,0,1,-1.5
b,1,1,0,2,-1.5
a,0,0,0,0,
a,0,1,1,2,
a,1,0,0,0,
a,1,1,1,1,-2.25
"""
HEADER, *ROWS = CSV.splitlines()


@pytest.fixture
def read(tmp_path):
    def read_text(text, problem=GAME):
        (tmp_path / "log.csv").write_bytes(text.encode())
        return read_log(tmp_path / "log.csv", problem)

    return read_text


SAVED_AS = {
    "clean": CSV,
    "windows": "\ufeff" + CSV.replace("\n", "\r\n"),
    "semicolons and decimal commas": CSV.replace(",", ";").replace(".", ","),
    "tabs": CSV.replace(",", "\t"),
    "blank rows": CSV.replace("\n", "\n\n,,,,,\n"),
    "spaces": CSV.replace(",", " , ").replace(" , \n", " ,\n"),
    "title": "Run 7, seed 3\n\n" + CSV,
    "headings": CSV.replace(HEADER, "Episode,STEP,Agent,Row,Col,Log Prob"),
    "column order": "\n".join(",".join(line.split(",")[::-1]) for line in CSV.splitlines()),
    "row order": "\n".join([HEADER, *ROWS[:1], *ROWS[:0:-1]]),
    "extra column": CSV.replace("\n", ',"x, y"\n'),
    "trailing commas": "\n".join([HEADER, *(row + "," for row in ROWS)]),
    "agents' names": re.sub(r"(?m)^(.,\d,)", r"\1hunter_", CSV),
    "floats": re.sub(r",(\d)(?=,)", r",\1.000e+00", CSV),
    "NA": CSV.replace(",\n", ",NA\n"),
}


@pytest.mark.parametrize("text", SAVED_AS.values(), ids=SAVED_AS)
def test_files_as_people_save_them(read, text):
    log = read(text)
    assert (log.paths.tolist(), log.log_prob.tolist()) == (PATHS, [-1.5, -2.25])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("a,1,0,0,0", "a,1,0,1,1", "episode 'a', step 1: hunter 0 makes an illegal move"),
        ("a,1,0,0,0", "a,1,0,1,0", "illegal move, from [0, 0] at t=0 to [1, 0] at t=1"),
        ("a,1,0,0,0", "a,1,0,-1,0", "episode 'a', step 1: hunter 0 is at [-1, 0], which is not"),
        ("a,0,1,1,2", "a,0,1,1,1", "episode 'a', step 0: hunter 1 is at [1, 1], but it starts"),
        ("a,1,0,0,0", "a,1,0,0.5,0", "line 8: row must be a whole number, got '0.5'"),
        ("a,1,0,0,0", "a,1,0,0,", "line 8: column must be a whole number, got nothing"),
        ("a,1,0,0,0", "a,1,2,0,0", "line 8: hunter must be 0 to 1"),
        ("a,1,0,0,0", ",1,0,0,0", "line 8: episode must be given"),
        ("a,1,0,0,0", "a,2,0,0,0", "it runs from 0 to 2"),
        ("a,1,0,0,0", "a,0,0,0,0", "line 8: a second row for episode 'a', t=0, hunter 0"),
        ("a,1,1,1,1,-2.25", "", "no row for episode 'a', t=1, hunter 1"),
        ("b,1,1,0,2,-1.5", "b,1,1,0,2,-0.5", "episode 'b' has several values of log_prob"),
        ("-2.25", "", "episode 'a': log_prob must be a finite logarithm"),
        ("-2.25", "0.25", "episode 'a': log_prob must be a finite logarithm"),
        ("-2.25", "-2,25", "the rows do not fit the header"),
        ("b,0,0,0,0,-1.5", "b,0,0,0,0,-1,5", "the rows do not fit the header"),
        ("row,column", "x,y", "needs the columns episode, t, hunter, row, column; it has"),
        ("log_prob", "step", "two columns stand for 't'"),
        (CSV, HEADER, "no episodes"),
        (CSV, "", "the file is empty"),
    ],
    ids=range(20),
)
def test_errors_name_the_place_and_the_cause(read, old, new, message):
    with pytest.raises(ValueError, match=r"log\.csv: .*" + re.escape(message)):
        read(CSV.replace(old, new))


@pytest.mark.parametrize("name", ["log.csv", "log.NPZ"])
@pytest.mark.parametrize("log_prob", [None, [-np.pi, -1 / 3]])
@pytest.mark.parametrize("on_grid", [True, False])
def test_round_trip(tmp_path, name, log_prob, on_grid):
    problem = GAME if on_grid else Problem(nx.cycle_graph(3), [0, 1], 1)
    paths = PATHS if on_grid else [[[0, 1], [2, 2]], [[0, 1], [1, 0]]]
    write_log(tmp_path / name, paths, problem, log_prob=log_prob)
    log = read_log(tmp_path / name, problem)
    assert log.paths.tolist() == paths
    assert log.log_prob == (log_prob and pytest.approx(log_prob, rel=1e-14))


CHANCES = np.tile([[0.1, 0.2, 0.3, 0.15, 0.25], [0.05, 0.4, 0.1, 0.25, 0.2]], (2, 1, 1, 1))
MERGED = np.log([0.25 * 0.4, 0.75 * 0.25])  # hunter 0 can only stay or go right


@pytest.fixture
def frame(tmp_path):
    write_log(tmp_path / "steps.csv", PATHS, GAME, probabilities=CHANCES)
    return pd.read_csv(tmp_path / "steps.csv").drop(columns="log_prob")


def test_step_probabilities_in_every_form(tmp_path, read, frame):
    write_log(tmp_path / "log.npz", PATHS, GAME, probabilities=CHANCES)
    sources = [
        tmp_path / "log.npz",
        tmp_path / "steps.csv",
        frame.iloc[:, ::-1],
        frame.set_index(["episode", "t", "hunter"]),
        frame.to_records(),
        frame.convert_dtypes(),
        frame.astype(object),
        frame.astype("category"),
        frame.astype(pd.SparseDtype(float)),
    ]
    logs = [read_log(source, GAME) for source in sources]
    for log in (*logs, read(frame.to_csv(sep=";", decimal=","))):
        assert log.paths.tolist() == PATHS
        assert log.log_prob == pytest.approx(MERGED)
        assert log.probabilities == pytest.approx(CHANCES)
    with pytest.raises(ValueError, match=r"needs the columns .*p_up"):
        read_log(frame.drop(columns="p_up"), GAME)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([np.nan] * 5, "are missing"),
        (np.log(CHANCES[0, 0, 0]), "at least 0"),
        ([0.3] * 5, "sum to one"),
        ([0, 0, 0, 0, 1], "rule out"),
    ],
)
def test_bad_step_probabilities_name_the_place(row, message):
    chances = CHANCES.copy()
    chances[1, 0, 0] = row
    with pytest.raises(
        ValueError, match=f"episode 1, t=0: the probabilities of hunter 0.*{message}"
    ):
        read_log(PATHS, GAME, probabilities=chances)


def test_log_prob_is_matched_with_episodes_by_label(frame):
    backward = pd.Series([-2.0, -1.0], index=[1, 0])
    assert read_log(frame, GAME, log_prob=backward).log_prob.tolist() == [-1, -2]
    assert read_log(frame[::-1], GAME, log_prob=backward[::-1]).log_prob.tolist() == [-2, -1]
    for source, log_prob in (
        (PATHS, backward),
        (frame[::-1], [-1, -2]),
        (frame, backward.set_axis(["a", "b"])),
        (PATHS, [-1j, -1]),
        (PATHS, np.ma.masked_equal([-1, -2], -2)),
    ):
        with pytest.raises(ValueError, match="log_prob"):
            read_log(source, GAME, log_prob=log_prob)


def test_paths_in_any_container():
    paths = np.array(PATHS)
    for source in (*map(paths.astype, (object, np.uint8, np.float16)), coo_array(paths)):
        assert read_log(source, GAME).paths.tolist() == PATHS
    with pytest.raises(ValueError, match="masked entries in the log"):
        read_log(np.ma.masked_equal(paths, 2), GAME)


def test_nodes_by_name_from_a_file_or_a_data_frame(read):
    problem = Problem(nx.path_graph(["NA", 7, "dock"]), [7], 1)
    table = pd.DataFrame({"episode": 0, "t": [0, 1], "agent": 0, "node": [7, "NA"]})
    assert read_log(table, problem).paths.tolist() == [[[1], [0]]]
    assert read(table.to_csv(), problem).paths.tolist() == [[[1], [0]]]


def test_arrays_that_are_no_log(tmp_path):
    with pytest.raises(ValueError, match=r"shape \(episodes, 2, 2, 2\).*got \(2, 1, 2, 2\)"):
        read_log(np.array(PATHS)[:, 1:], GAME)
    with pytest.raises(ValueError, match="one number for each of the 2 episodes"):
        read_log(PATHS, GAME, log_prob=[[-1], [-1]])
    path = tmp_path / "log.npz"
    np.savez(path, a=PATHS, b=PATHS)
    with pytest.raises(ValueError, match="an array named 'paths'"):
        read_log(path, GAME)
    np.savez(path, paths=np.array(PATHS, object))
    with pytest.raises(ValueError, match="plain numeric arrays"):
        read_log(path, GAME)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ValueError, match="not a whole"):
        read_log(path, GAME)


def test_an_archive_is_sized_before_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setenv("KLCONTROL_MEMORY_LIMIT", "1 MB")
    with zipfile.ZipFile(tmp_path / "log.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("paths.npy", bytes(10**6))
    with pytest.raises(TooLargeError, match="reading 1 MB"):
        read_log(tmp_path / "log.npz", GAME)
