"""A slow toy sweep that worker processes can import, and that also runs as a script."""

import json
import os
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

from comparisons.run_folder import open_run
from comparisons.sweep import SweepOptions, run_sweep, task_seed


def draw(number):
    return np.random.default_rng(task_seed(7, "toy", number)).random()


def slow_draw(number, calls, pause):
    """Each call leaves a file named after the task and the process that ran it."""
    (calls / f"{number}-{os.getpid()}").touch()
    time.sleep(pause)
    return draw(number)


def toy_tasks(calls, count, pause):
    calls.mkdir(exist_ok=True)
    return {str(number): partial(slow_draw, number, calls, pause) for number in range(count)}


def callers(calls):
    return {int(call.name.split("-")[1]) for call in calls.glob("*")}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition was never met"
        time.sleep(0.02)


if __name__ == "__main__":
    from sweep_tasks import toy_tasks as importable_tasks

    root = Path(sys.argv[1])
    try:
        with open_run(root / "run", {"command": "toy"}) as folder:
            tasks = importable_tasks(root / "calls", 200, 0.05)
            print(json.dumps(run_sweep(tasks, folder, SweepOptions(jobs=2))))
    except KeyboardInterrupt:
        sys.exit(130)
