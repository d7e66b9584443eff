"""Hunters after a stag that wanders, solved exactly, beside value iteration in NumPy and SciPy.

The script applies the walk along one axis at a time, as a dense or as a sparse matrix, and the
faster counts. It shifts its table by the largest entry, which λ = 0.001 is beyond.
"""

from functools import partial

import networkx as nx
import numpy as np
from collisions import timed
from timing import describe_machine, duration, header, ratio, row

from klcontrol import StagHunt, solve

LAM, COLD = 0.5, 0.001
MOST_DENSE = 200  # cells, past which the dense walk stands no chance
SIZES = [(5, 1, 8), (30, 1, 60), (10, 2, 20), (6, 3, 12)]  # side, hunters, horizon


def hunt(side, hunters, horizon):
    corners = [(0, 0), (0, side - 1), (side - 1, 0)][:hunters]
    rules = {"cost": "path", "quorum": min(hunters, 2), "stags_wander": True}
    return StagHunt((side, side), horizon, corners, stags=[(side // 2, side // 2)], **rules)


def script_cost(game, dense):
    grid = nx.grid_2d_graph(*game.shape)
    grid.add_edges_from((cell, cell) for cell in list(grid))
    walk = nx.to_scipy_sparse_array(grid, dtype=float)
    walk = (walk / walk.sum(axis=1)[:, None]).tocsr()
    walk, n = walk.toarray() if dense else walk, walk.shape[0]

    def moved(table):
        """Apply the walk along the first axis, which becomes the last."""
        table = table.reshape(n, -1)
        return table.T @ walk.T if dense else np.ascontiguousarray((walk @ table).T)

    stag, *hunters = np.ix_(*[np.arange(n)] * game.n_agents)
    heads = sum(hunter == stag for hunter in hunters)
    paid, values = (game.stag_reward / LAM * (heads >= game.quorum)).ravel(), 0.0
    for _ in range(game.horizon):
        table = moved(paid + values)
        table -= (peak := table.max())
        np.exp(table, out=table)
        for _ in hunters:
            table = moved(table)
        values = np.log(table, out=table).ravel()
        values += peak
    return -LAM * values.reshape(heads.shape)[tuple(np.roll(game.starts, 1))]


def our_cost(size, lam):
    return solve(hunt(*size), lam).cost


def main():
    describe_machine()
    titles = "klcontrol", "CPU time", "NumPy or SciPy", "CPU time", "gain", f"at λ = {COLD}"
    header("grid", "hunters", "T", "joint states", "cost", *titles)
    for size in SIZES:
        game = hunt(*size)
        cost, ours, our_cpu = timed(partial(our_cost, size, LAM))
        forms = [False, True] if game.is_open.size <= MOST_DENSE else [False]
        scripts = [timed(partial(script_cost, game, dense)) for dense in forms]
        check, theirs, their_cpu = min(scripts, key=lambda run: run[1])
        assert np.isclose(cost, check, rtol=1e-9), (cost, check)
        cold = timed(partial(our_cost, size, COLD))[1]
        times = map(duration, (ours, our_cpu, theirs, their_cpu))
        side, states = size[0], game.is_open.size**game.n_agents
        about = f"{side}×{side}", *size[1:], f"{states:,}", f"{cost:.9f}"
        row(*about, *times, ratio(theirs, ours), duration(cold))


if __name__ == "__main__":
    main()
