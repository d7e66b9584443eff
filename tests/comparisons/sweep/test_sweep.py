import json
import math
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
import sweep_tasks
from sweep_tasks import callers, draw, toy_tasks, wait_until

from comparisons.run_folder import FORMAT_VERSION, cpu, default_folder, open_run, read_run
from comparisons.sweep import SweepOptions, root_seed, run_sweep, task_seed

SETTINGS = {"command": "toy"}


def saved_keys(folder):
    journal = folder / "finished.jsonl"
    lines = journal.read_text().split("\n") if journal.exists() else []
    return [json.loads(line)[0] for line in lines if line.endswith("]")]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


@contextmanager
def process(*arguments, **options):
    with subprocess.Popen([sys.executable, *map(str, arguments)], **options) as child:
        try:
            yield child
        finally:
            child.kill()


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_resumed_sweep_returns_what_an_unbroken_one_does(tmp_path):
    def fail():
        raise RuntimeError("stop here")

    def first():
        return {"array": np.arange(2), "pair": (math.inf, np.float64(0.1)), "none": None}

    with open_run(tmp_path, SETTINGS) as folder, pytest.raises(RuntimeError):
        run_sweep({"a": first, "b": fail}, folder)
    with open_run(tmp_path, SETTINGS) as folder:
        resumed = run_sweep({"a": fail, "b": lambda: 2}, folder)
    assert resumed == run_sweep({"a": first, "b": lambda: 2})
    assert resumed["a"] == {"array": [0, 1], "pair": [math.inf, 0.1], "none": None}


def test_a_line_cut_anywhere_costs_only_its_own_task(tmp_path):
    tasks = {key: partial(dict, value=[1.25, key]) for key in "ab"}
    with open_run(tmp_path, SETTINGS) as folder:
        expected = run_sweep(tasks, folder)
        journal = tmp_path / "finished.jsonl"
        whole = journal.read_bytes()
        for length in range(len(whole)):
            journal.write_bytes(whole[:length])
            assert run_sweep(tasks, folder) == expected
            assert folder.finished() == expected


@pytest.mark.skipif(os.name != "posix", reason="uses signals")
@pytest.mark.parametrize("interrupt", ["ctrl-c", "kill -9"])
def test_a_killed_parallel_sweep_resumes_with_nothing_lost_or_doubled(tmp_path, interrupt):
    calls, run = tmp_path / "calls", tmp_path / "run"
    options = {"start_new_session": True, "stderr": subprocess.PIPE, "text": True}
    with process(sweep_tasks.__file__, tmp_path, **options) as child:
        wait_until(lambda: len(callers(calls) - {child.pid}) == 2 and len(saved_keys(run)) > 12)
        if interrupt == "ctrl-c":
            os.killpg(child.pid, signal.SIGINT)  # a terminal signals the workers too
            assert "Traceback" not in child.communicate()[1]
            assert child.returncode == 130
    wait_until(lambda: all(map(has_ended, callers(calls))))
    saved = saved_keys(run)
    assert 12 < len(saved) < 200

    with open_run(run, SETTINGS) as folder:
        results = run_sweep(toy_tasks(tmp_path / "later", 200, 0), folder, SweepOptions(jobs=1))
    assert results == {str(number): draw(number) for number in range(200)}
    assert sorted(saved_keys(run)) == sorted(results)
    rerun = {call.name.split("-")[0] for call in (tmp_path / "later").iterdir()}
    assert rerun == set(results) - set(saved)


@pytest.mark.skipif(os.name != "posix", reason="uses signals")
@pytest.mark.parametrize("name", ["results.csv", "figures/kl.pdf"])
def test_a_run_killed_while_it_writes_leaves_no_litter(tmp_path, name):
    program = f"""
import os
from comparisons.run_folder import open_run
with open_run({str(tmp_path)!r}, {SETTINGS}) as folder:
    folder.write({name!r}, "old")
    os.fsync = lambda _: os.kill(os.getpid(), 9)
    folder.write({name!r}, "new")
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -9
    (mine := tmp_path / ".mine.partial").touch()
    assert len(list(tmp_path.rglob("*.partial"))) == 2
    with open_run(tmp_path, SETTINGS):
        assert list(tmp_path.rglob("*.partial")) == [mine]
    assert (tmp_path / name).read_text() == "old"


@pytest.fixture
def cluster(tmp_path):
    """A real scheduler and two workers, all on loopback."""
    pytest.importorskip("distributed")
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, Path(__file__).parents[2:4]))
    }
    dask = partial(process, "-m", "dask", env=environment, cwd=tmp_path, stderr=subprocess.DEVNULL)
    file = tmp_path / "scheduler.json"
    with ExitStack() as stack:
        stack.enter_context(dask("scheduler", *local, "--port", "0", "--scheduler-file", file))
        wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        address = json.loads(file.read_text())["address"]
        plain = ["--nthreads", "1", "--no-nanny", "--local-directory", tmp_path]
        workers = [stack.enter_context(dask("worker", address, *local, *plain)) for _ in range(2)]
        from distributed import Client

        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, workers


def test_a_cluster_that_loses_a_worker_gives_the_same_results(tmp_path, cluster):
    from comparisons import compare

    address, (doomed, survivor) = cluster
    calls = tmp_path / "calls"

    def kill_mid_run():
        wait_until(lambda: len(list(calls.glob(f"*-{doomed.pid}"))) >= 3)
        doomed.kill()

    killer = threading.Thread(target=kill_mid_run, daemon=True)
    killer.start()
    with open_run(tmp_path / "run", SETTINGS) as folder:
        results = run_sweep(toy_tasks(calls, 40, 0.04), folder, SweepOptions(scheduler=address))
    assert doomed.poll() is not None
    assert callers(calls) == {doomed.pid, survivor.pid}
    assert results == {str(number): draw(number) for number in range(40)}
    assert sorted(saved_keys(tmp_path / "run")) == sorted(results)

    run = partial(compare, "duo", [0.3, 1.0], ["bp", "ce"], 2, iterations=5, rollouts=100)
    there, here = (run(**where).drop(columns="seconds") for where in ({"scheduler": address}, {}))
    assert there.equals(here)


def test_a_scheduler_that_does_not_answer_is_named(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("comparisons.sweep.backends._CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # held by this test, and not listening
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(ConnectionError, match="no Dask scheduler answers"):
            run_sweep({"a": dict}, options=SweepOptions(scheduler=address))


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ImportError, match=r"\[cluster\]"):
        run_sweep({"a": dict}, options=SweepOptions(scheduler="never used"))


def test_the_folder_records_settings_and_versions(tmp_path):
    with open_run(tmp_path, SETTINGS | {"lam": (0.1, 1.0)}):
        manifest = json.loads((tmp_path / "run.json").read_text())
    assert manifest["format_version"] == FORMAT_VERSION
    assert manifest["settings"] == {"command": "toy", "lam": [0.1, 1.0]}
    assert manifest["versions"]["numpy"] == np.__version__


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (lambda text: text.replace('"seeds": 1', '"seeds": 2'), "differs in seeds"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 9'), "format"),
        (lambda text: text.replace('"klcontrol": "', '"klcontrol": "9'), "made by klcontrol 9"),
        (lambda text: text[:20], "damaged"),
    ],
)
def test_a_different_run_is_left_untouched(tmp_path, edit, complaint):
    with open_run(tmp_path, SETTINGS | {"seeds": 1}) as folder:
        run_sweep({"a": dict}, folder)
    manifest = tmp_path / "run.json"
    manifest.write_text(edit(manifest.read_text()))
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=complaint), open_run(tmp_path, SETTINGS | {"seeds": 1}):
        pass
    assert contents(tmp_path) == before


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["results.csv", "report.html", "run.json", "finished.jsonl"])
def test_a_users_own_file_is_never_replaced(tmp_path, name, overwrite):
    (tmp_path / name).write_text("mine")
    with pytest.raises(ValueError, match=name), open_run(tmp_path, SETTINGS, overwrite=overwrite):
        pass
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


def test_a_users_file_beside_a_run_is_never_replaced(tmp_path):
    (tmp_path / "optimum.csv").write_text("mine")
    with open_run(tmp_path, SETTINGS, overwrite=True) as folder:
        run_sweep({"a": dict}, folder)
        with pytest.raises(ValueError, match="from something else"):
            folder.write("optimum.csv", "theirs")
    (tmp_path / "results.csv").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(ValueError, match="results"), open_run(tmp_path, {}, overwrite=True):
        pass
    assert contents(tmp_path) == before
    assert before[tmp_path / "optimum.csv"] == b"mine"


def test_workers_go_on_past_a_task_that_raises(tmp_path, monkeypatch):
    monkeypatch.setattr("comparisons.sweep._SECONDS_OF_TRIAL", 0)
    monkeypatch.setattr("comparisons.sweep._SECONDS_ALONE", 0)
    tasks = {"a": dict, "b": partial(divmod, 1, 0), "c": partial(sys.exit, 4), "d": list}
    options = SweepOptions(jobs=2, keep_going=True)
    with open_run(tmp_path, SETTINGS) as folder, pytest.warns(UserWarning, match="failed"):
        assert run_sweep(tasks, folder, options) == {"a": {}, "d": []}
    assert set(read_run(tmp_path).failed) == {"b", "c"}
    with open_run(tmp_path, SETTINGS) as folder:
        assert len(run_sweep(tasks | {"a": sys.exit, "b": int, "c": int}, folder, options)) == 4
    assert (read_run(tmp_path).failed, read_run(tmp_path).manifest["cpus"]) == ({}, [cpu()])


def test_overwriting_deletes_only_the_old_runs_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with open_run(tmp_path, SETTINGS) as folder:
        run_sweep({"a": lambda: "old"}, folder)
        folder.write("figures/old.pdf", b"old")
    (tmp_path / "figures" / "mine.pdf").write_text("mine")
    with open_run(tmp_path, {"command": "other"}, overwrite=True) as folder:
        assert run_sweep({"a": lambda: "new"}, folder) == {"a": "new"}
    names = {path.name for path in contents(tmp_path)}
    assert names == {"notes.txt", "mine.pdf", "run.json", "finished.jsonl"}


def test_a_run_that_fails_at_once_does_not_claim_the_folder(tmp_path):
    with pytest.raises(ZeroDivisionError), open_run(tmp_path, SETTINGS) as folder:
        run_sweep({"a": lambda: 1 / 0}, folder)
    with open_run(tmp_path, {"command": "corrected"}) as folder:
        assert run_sweep({"a": dict}, folder) == {"a": {}}


def test_two_runs_cannot_share_a_folder(tmp_path):
    with (
        open_run(tmp_path, SETTINGS),
        pytest.raises(ValueError, match="another run"),
        open_run(tmp_path, SETTINGS, overwrite=True),
    ):
        pass


def test_default_folders_are_reused_only_by_the_same_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chosen = []
    for seeds in (1, 2, 1, 3, 2):
        chosen.append(default_folder("../my game", {"seeds": seeds}))
        with open_run(chosen[-1], {"seeds": seeds}):
            pass
    assert chosen == [Path("results", f"my-game{end}") for end in ("", "-2", "", "-3", "-2")]


def test_a_default_folder_grows_unless_it_is_busy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = default_folder("game", {"seeds": 1}, ["seeds"])
    with open_run(first, {"seeds": 1}, growing=["seeds"]):
        assert default_folder("game", {"seeds": 2}, ["seeds"]) != first
    assert default_folder("game", {"seeds": 2}, ["seeds"]) == first


def test_seeds_differ_by_every_label():
    labels = [(0, "ce", 0.1, 0), (1, "ce", 0.1, 0), (0, "bp", 0.1, 0), (0, "ce", 0.1, 1)]
    assert len({task_seed(*label) for label in labels}) == len(labels)
    assert root_seed(np.random.default_rng(3)) == root_seed(np.random.default_rng(3))
    with pytest.raises(ValueError, match="rng"):
        root_seed(-1)
