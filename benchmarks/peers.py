"""A factor graph given to pyAgrum, opt_einsum and PGMax, each in the way that suits it best.

The tables are made beforehand, so a peer's time is its own model building and inference.
"""

import numpy as np
from scipy import sparse


def plain_tables(graph):
    """The variables' sizes, each factor as (scope, weights), and the log of the constant factors.

    Evidence is applied, and variables left with one state are dropped.
    """
    observed = graph.observed()
    sizes = {
        k: len(graph.states(name))
        for k, name in enumerate(graph.variables)
        if observed[k] < 0 and len(graph.states(name)) > 1
    }
    tables, constant = [], 0.0
    for factor in graph.factors:
        scope = [graph.index(name) for name in factor.scope]
        table = factor.dense()[
            tuple(slice(None) if v in sizes else max(observed[v], 0) for v in scope)
        ]
        if table.ndim:
            tables.append(([v for v in scope if v in sizes], np.exp(table)))
        else:
            constant += table
    return sizes, tables, constant


def merged(tables):
    """pyAgrum takes one factor for each set of variables, and overflows unless they are scaled."""
    by_scope = {}
    for scope, table in tables:
        key = tuple(sorted(scope))
        by_scope[key] = by_scope.get(key, 1.0) * table.transpose(np.argsort(scope))
    return [
        (list(scope), np.ascontiguousarray(table / table.max()))
        for scope, table in by_scope.items()
    ]


def pyagrum_marginals(sizes, tables, wanted):
    import pyagrum as gum

    model = gum.MarkovRandomField()
    model.beginTopologyTransformation()
    for variable, size in sizes.items():
        model.add(gum.RangeVariable(f"v{variable}", "", 0, size - 1))
    for scope, table in tables:
        factor = model.addFactor([f"v{v}" for v in reversed(scope)])
        axes = [scope.index(int(name[1:])) for name in reversed(factor.names)]
        factor.fillWith(table.transpose(axes).ravel().tolist())
    model.endTopologyTransformation()
    engine = gum.ShaferShenoyMRFInference(model)
    engine.makeInference()
    return {v: engine.posterior(f"v{v}").toarray() for v in wanted}


def einsum_log_z(tables, constant):
    import opt_einsum

    operands = [item for scope, table in tables for item in (table, scope)]
    return float(np.log(opt_einsum.contract(*operands, [], optimize="greedy"))) + constant


def pyagrum_loopy(sizes, tables, wanted):
    """Loopy BP needs a Bayes net: each factor becomes an observed child of its variables."""
    import pyagrum as gum

    net = gum.BayesNet()
    for variable, size in sizes.items():
        net.cpt(net.add(gum.RangeVariable(f"v{variable}", "", 0, size - 1))).fillWith(1 / size)
    for k, (scope, table) in enumerate(tables):
        net.add(gum.RangeVariable(f"f{k}", "", 0, 1))
        for variable in reversed(scope):
            net.addArc(f"v{variable}", f"f{k}")
        chance = table / table.max()
        net.cpt(f"f{k}").fillWith(np.stack([1 - chance, chance], axis=-1).ravel().tolist())
    engine = gum.LoopyBeliefPropagation(net)
    engine.setEvidence({f"f{k}": 1 for k in range(len(tables))})
    engine.setEpsilon(1e-300)
    engine.setMinEpsilonRate(1e-300)
    engine.setMaxIter(500)
    engine.makeInference()
    return {v: engine.posterior(f"v{v}").toarray() for v in wanted}


def pgmax_runner(graph):
    """Returns `compiled(rounds, damping)`, which gives a jitted run that returns all marginals."""
    import jax
    from pgmax import factor, fgraph, infer, vgroup

    sizes = graph.packed.cardinalities
    variables = vgroup.NDVarArray(num_states=np.array(sizes), shape=(len(sizes),))
    model = fgraph.FactorGraph(variable_groups=variables)
    for own in graph.factors:
        entries = np.argwhere(np.ones(own.shape)) if own.entries is None else own.entries
        model.add_factors(
            factor.EnumFactor(
                variables=[variables[graph.index(name)] for name in own.scope],
                factor_configs=np.array(entries, np.int64),
                log_potentials=np.array(own.log_weights).ravel(),
            )
        )
    bp = infer.build_inferer(model.bp_state, backend="bp")
    start = bp.init()

    def compiled(rounds, damping):
        @jax.jit
        def run(arrays):
            arrays = bp.run(arrays, num_iters=rounds, damping=damping, temperature=1.0)
            return infer.get_marginals(bp.get_beliefs(arrays))[variables]

        return lambda: np.asarray(run(start))

    return compiled


def numpy_log_z(game, lam):
    """The recursion that a user would write: the joint table, times exp(r/λ), through each axis.

    One hunter gets SciPy's sparse product, and several get dense ones, which are then quicker.
    """
    n, hunters, moves = game.is_open.size, game.n_agents, game.dynamics
    walk = sparse.csr_array((np.exp(moves.log_passive), moves.targets, moves.row_start), (n, n))
    walk = walk if hunters == 1 else walk.toarray().T

    def heads(cells):
        return sum(cells.reshape(n, *[1] * axis) for axis in range(hunters))

    reward = game.hare_reward * heads(game.has_hare.ravel().astype(np.int8))
    for stag in np.flatnonzero(game.has_stag):
        reward += game.stag_reward * (heads((np.arange(n) == stag).astype(np.int8)) >= game.quorum)
    gain, table, log_z = np.exp(reward / lam).ravel(), np.ones(n**hunters), 0.0
    for t in range(game.horizon):
        if game.cost == "path" or t == 0:
            table *= gain
        for _ in range(hunters):
            table = walk @ table if hunters == 1 else (table.reshape(n, -1).T @ walk).ravel()
        peak = table.max()
        table /= peak
        log_z += np.log(peak)
    return log_z + np.log(table.reshape([n] * hunters)[tuple(game.starts)])
