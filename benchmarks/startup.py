"""What a new user's first run spends on compiling: python benchmarks/startup.py [CHECKOUT] [JOB...]

Each job runs twice in a fresh process, first with an empty kernel cache. The difference is the cost
of compiling. CPU seconds include the workers'. The kernels listed are those of the calling process,
and each one's time includes its subkernels', unless an earlier kernel needed them.
"""

import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import describe_machine, header, row

# One seed at two λ loads the kernels of the whole comparison, with less noise from its own work.
COMMANDS = {
    "compare": "compare duo --lam 0.1,1 --seeds 1",
    "duo": "solve duo --lam 0.5",
    "field": "solve field --lam 0.5",
}

TIMED = """
import atexit, sys, time
from numba.core import event

class Timer(event.Listener):
    starts, seconds = [], {}

    def on_start(self, _):
        self.starts.append(time.thread_time())

    def on_end(self, ended):
        spent = time.thread_time() - self.starts.pop()
        if not self.starts:
            name = ended.data["dispatcher"].py_func.__name__
            self.seconds[name] = self.seconds.get(name, 0) + spent

event.register("numba:compile", Timer())
atexit.register(lambda: print(", ".join(
    f"{name} {spent:.1f}" for name, spent in sorted(Timer.seconds.items(), key=lambda x: -x[1])
)))
"""


def program(job, checkout):
    if job == "readme":
        readme = (checkout / "README.md").read_text(encoding="utf-8")
        return re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1]
    return f"from comparisons.cli import main; sys.argv[1:] = {COMMANDS[job].split()}; main()"


def run(code, checkout, cache):
    """CPU seconds, wall seconds and the kernels compiled, for a run in an empty folder."""
    environment = os.environ | {"PYTHONPATH": str(checkout), "NUMBA_CACHE_DIR": cache}
    cpu, wall = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", TIMED + code]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu
    return cpu, time.perf_counter() - wall, done.stdout.splitlines()[-1]


def main(checkout=Path(__file__).parents[1], *jobs):
    checkout = Path(checkout).resolve()
    describe_machine()
    header("job", "first run, CPU s", "second", "compiling, CPU s", "waiting, s", "by kernel")
    for job in jobs or ("readme", *COMMANDS):
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = (run(program(job, checkout), checkout, cache) for _ in range(2))
        figures = (cold[0], warm[0], cold[0] - warm[0], cold[1] - warm[1])
        row(COMMANDS.get(job, "README"), *(f"{figure:.1f}" for figure in figures), cold[2])


if __name__ == "__main__":
    main(*sys.argv[1:])
