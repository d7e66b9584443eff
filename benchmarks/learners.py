"""Time the thesis's learners beside the same learners in JAX: ``python benchmarks/learners.py``.

Both sides train the same number of policies (100 iterations of 2,000 rollouts) on all cores, after
compiling. Ours runs in joblib workers, as a sweep does. JAX gets the faster of one vmap over all
seeds, and one device per core with a vmap on each. Times are the best of two runs.
"""

import os
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from statistics import geometric_mean
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from inference.support.compiled import thread_count
from klcontrol import StagHunt
from policy_gradient import CONTROLS, train

ITERATIONS, ROLLOUTS = 100, 2000
SEEDS_PER_CORE = 50
LAM = 0.5


def best_time(job: Callable[[], Any]) -> tuple[float, Any]:
    times = []
    for _ in range(2):
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    return min(times), result


def train_seeds(game: StagHunt, method: str, control: str, seeds: range) -> list[Any]:
    return [
        train(game, LAM, method, control, ITERATIONS, ROLLOUTS, rng=seed).policy.theta
        for seed in seeds
    ]


def time_ours(game: StagHunt, method: str, control: str) -> tuple[float, Any]:
    cores = thread_count()
    shares = [range(core, cores * SEEDS_PER_CORE, cores) for core in range(cores)]
    jobs = [delayed(train_seeds)(game, method, control, seeds) for seeds in shares]
    Parallel(cores)(jobs)  # starts the workers and loads the kernels
    return best_time(partial(Parallel(cores), jobs))


def time_jax(game: StagHunt, method: str, control: str) -> tuple[float, Any]:
    import jax
    from jax_learners import make_learner

    learn = jax.vmap(make_learner(game, LAM, method, control, ITERATIONS, ROLLOUTS))
    keys = jax.random.split(jax.random.key(0), (thread_count(), SEEDS_PER_CORE))
    together = jax.jit(learn).lower(keys.ravel()).compile()
    per_core = jax.pmap(learn).lower(keys).compile()
    runs = [
        best_time(lambda: np.asarray(together(keys.ravel())[0])),
        best_time(lambda: np.asarray(per_core(keys)[0])),
    ]
    return min(runs, key=lambda run: run[0])


def main() -> None:
    os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={thread_count()}"
    policies = thread_count() * SEEDS_PER_CORE
    print(f"ms per policy; {policies} seeds on {thread_count()} cores, λ = {LAM}")
    print("The last column is the mean ‖θ‖ that each side learned: they run the same learner.\n")
    print("| control | method | game | ours | JAX | ratio | ‖θ‖, ours and JAX |")
    print("|---|---|---|---|---|---|---|")
    ratios: dict[str, list[float]] = {control: [] for control in CONTROLS}
    for control, method, name in product(CONTROLS, ("reinforce", "ce"), ("duo", "duo-path")):
        game = StagHunt.load(name)
        runs = time_ours(game, method, control), time_jax(game, method, control)
        ours, peer = (1000 * seconds / policies for seconds, _ in runs)
        norms = ", ".join(f"{np.linalg.norm(thetas, axis=-1).mean():.1f}" for _, thetas in runs)
        ratios[control].append(peer / ours)
        cells = control, method, name, f"{ours:.2f}", f"{peer:.1f}", f"{peer / ours:.1f}×", norms
        print(f"| {' | '.join(cells)} |", flush=True)
    for control, values in ratios.items():
        print(f"\n{control}: {geometric_mean(values):.1f}× JAX in geometric mean", end="")
    print()


if __name__ == "__main__":
    main()
