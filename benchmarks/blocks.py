"""The blocks world that its paper calls too large, beside a SciPy recursion on the same matrix.

python benchmarks/blocks.py
"""

import resource
import time
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from klcontrol import solve
from klcontrol.examples import blocks_world

HEIGHTS, HORIZON, LAM = (5,) * 8, 80, 0.1


def timed(name, job, shown=None):
    wall, cpu = time.perf_counter(), time.process_time()
    result = job()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{name}: {wall:.1f} s, {cpu:.1f} CPU s, peak {peak:.2f} GB:", end=" ")
    print(getattr(result, shown) if shown else result, flush=True)
    return result


def scipy_log_z(world):
    dynamics = world.dynamics
    # In doubles the start's weight underflows, even if each step is rescaled.
    chances = np.exp(dynamics.log_passive).astype(np.longdouble)
    walk = csr_array((chances, dynamics.targets, dynamics.row_start))
    gain = np.exp(world.rewards[0].values / LAM)
    desirability = np.ones(len(gain))
    for _ in range(HORIZON):
        desirability = walk @ (gain * desirability)
    return np.log(desirability[world.starts[0]])


if __name__ == "__main__":
    solve(blocks_world((2, 2), 2), LAM).summary()
    world = timed("building", lambda: blocks_world(HEIGHTS, HORIZON))
    best = timed("solving", lambda: solve(world, LAM), "log_z")
    timed("expected reward", partial(getattr, best, "expected_reward"))
    del best
    timed("SciPy's log Z", lambda: scipy_log_z(world))
