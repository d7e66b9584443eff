"""Five robots on 29 cells for 12 steps, solved exactly, beside a NumPy recursion.

The NumPy script allows swaps, and works in plain doubles, which λ = 0.001 is beyond.
"""

import time

import networkx as nx
import numpy as np
from timing import describe_machine, duration, header, ratio, row

from klcontrol import NoCollisions, Problem, StateReward, solve

HORIZON, PRIZE = 12, 5.0
STARTS = [(0, 0), (4, 5), (0, 5), (4, 0), (2, 0)]
GOALS = [(4, 5), (0, 0), (4, 0), (0, 5), (2, 5)]


def floor_plan():
    """A 5×6 floor with one pillar."""
    floor = nx.grid_2d_graph(5, 6)
    floor.remove_node((2, 2))
    floor.add_edges_from((node, node) for node in list(floor))
    return floor


def robots(swaps):
    prizes = [StateReward({goal: PRIZE}, agents=[k], times=[-1]) for k, goal in enumerate(GOALS)]
    return Problem(floor_plan(), STARTS, HORIZON, [*prizes, NoCollisions(swaps)])


def numpy_log_z(lam):
    """One matrix product along each robot's axis, and a mask for the shared cells."""
    nodes, passive = list(floor := floor_plan()), nx.to_numpy_array(floor)
    passive /= passive.sum(axis=1, keepdims=True)
    cells = np.ix_(*[np.arange(len(nodes))] * len(STARTS))
    free, table = np.ones([len(nodes)] * len(STARTS), bool), 1.0
    for k, goal in enumerate(GOALS):
        table = table * np.exp(PRIZE * (cells[k] == nodes.index(goal)) / lam)
        for other in cells[:k]:
            free &= cells[k] != other
    for _ in range(HORIZON):
        table *= free
        for _ in STARTS:
            table = np.tensordot(table, passive, (0, 1))
    return np.log(table[tuple(map(nodes.index, STARTS))])


def timed(job):
    """The result, and the wall and CPU seconds of the faster of two runs."""
    runs = []
    for _ in range(2):
        wall, cpu = time.perf_counter(), time.process_time()
        result = job()
        runs.append((time.perf_counter() - wall, time.process_time() - cpu))
    return result, *min(runs)


def main():
    describe_machine()
    header("solver", "λ", "log Z", "time", "CPU time", "against NumPy")
    log_z, theirs, cpu = timed(lambda: numpy_log_z(0.5))
    row("NumPy, swaps allowed", 0.5, f"{log_z:.9f}", duration(theirs), duration(cpu), "")
    for lam in (0.5, 0.001):
        for swaps in (False, True):
            log_z, wall, cpu = timed(lambda swaps=swaps, lam=lam: solve(robots(swaps), lam).log_z)
            name = f"klcontrol, swaps {'forbidden' if swaps else 'allowed'}"
            against = ratio(theirs, wall) if lam == 0.5 else ""
            row(name, lam, f"{log_z:.9f}", duration(wall), duration(cpu), against)


if __name__ == "__main__":
    main()
