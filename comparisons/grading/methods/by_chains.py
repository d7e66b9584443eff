"""Exact scores, at any size, for policies in which each agent follows a chain of its own.

KL(p‖p*) = C(p) / λ + log Z needs only the policy's own marginals.
KL(p*‖p) = KL(p*‖q) − E_p*[log p/q] needs only p*'s pair marginals.
"""

import math
from functools import reduce

import numpy as np

from comparisons.grading.methods.by_states import stag_measure
from comparisons.grading.methods.chain_flow import follow_chains
from comparisons.grading.methods.notes import never_made, own_move_text
from comparisons.grading.reference import Reference
from comparisons.grading.score import ESTIMATE, EXACT, MISSING, Measure, Measures, exact_measures
from inference.support.arrays import weighted
from inference.support.progress import progress
from klcontrol.encoding.builder import Encoding
from klcontrol.model.reach import Reach, explore
from klcontrol.policies.chains import ChainPolicy, PassivePolicy
from klcontrol.solvers.exact.catches import chain_catch_chance
from klcontrol.solvers.exact.joint_solution import JointSolution
from klcontrol.solvers.exact.solution import ExactSolution
from klcontrol.solvers.graph_solution import GraphSolution

_UNROLLED_NODES = 200_000  # past this, q is scored with no graph over time
_ENTERS = "The reverse KL is infinite: the policy takes a forbidden step"


def score_by_chains(policy: ChainPolicy, reference: Reference) -> Measures:
    """Score a chain policy exactly. Where p* is out of reach, the KLs are left out."""
    problem, lam, optimum = reference.problem, reference.lam, reference.solution
    if (
        isinstance(policy, PassivePolicy)
        and isinstance(optimum, JointSolution)
        and optimum.plan.space.shapes.sum() > _UNROLLED_NODES
    ):
        return _score_passive(policy, optimum)
    if isinstance(optimum, GraphSolution):
        encoding = optimum.encoding
    else:
        reach = policy.reach if policy.problem == problem else explore(problem, policy.limits)
        encoding = Encoding(reach, apart=False)
    reach, notes = encoding.reach, []
    chances, support = policy.weight_probabilities(encoding)
    log_ratios = policy.log_steps - reach.log_passive
    control = weighted(policy.edge_probabilities, log_ratios).sum()
    rewards, log_weights = (
        encoding.reward[: len(chances)],
        encoding.graph.log_weights[: len(chances)],
    )
    reward = (chances * rewards).sum()
    if (forbidden := np.flatnonzero(support & (log_weights == -np.inf))).size:
        reward, edge = -math.inf, int(forbidden[0])
        factor = np.searchsorted(encoding.graph.weight_start, edge, "right") - 1
        by_table = f"a move at t={encoding.layer[factor] % reach.steps} that a reward table bars"
        how = by_table if edge >= len(log_ratios) else _edge_text(reach, edge)
        notes.append(f"{_ENTERS}: {how}.")
    elif problem.payoffs.separations:
        steps = enumerate(follow_chains(policy, problem, 0, problem.starts[None]))
        if (t := next((t for t, step in steps if step.reward[0] == -math.inf), None)) is not None:
            reward = -math.inf
            notes.append(f"{_ENTERS}: {problem.agent_noun}s can collide on the move at t={t}.")

    kls = None
    if optimum:
        forward = math.inf
        if (missed := _missed_edge(policy, optimum, reach)) is None:
            pairs = np.exp(optimum.log_edge_probabilities(reach))
            forward = optimum.control_cost - weighted(pairs, log_ratios).sum()
        else:
            notes.append(never_made(_edge_text(reach, missed[0]), missed[1]))
        kls = (control - reward / lam + optimum.log_z, forward)

    stag = MISSING
    if problem.reports_catches:
        chance, se = chain_catch_chance(policy, problem)
        stag = Measure(chance, se, ESTIMATE if se else EXACT)
    return exact_measures(lam, kls, reward, control, stag, notes)


def _score_passive(policy: PassivePolicy, optimum: JointSolution) -> Measures:
    """Score q a step at a time. It has no control cost, and KL(p*‖q) is p*'s."""
    problem, space, reward, notes = optimum.problem, optimum.plan.space, 0.0, list[str]()
    with progress("Grading", problem.horizon) as advance:
        for t, step in enumerate(follow_chains(policy, problem, 0, problem.starts[None]), 1):
            if (reward := reward + step.reward[0]) == -math.inf and not notes:
                notes.append(f"{_ENTERS} from t={t - 1} to t={t}.")
            advance(1)
    own = np.zeros(len(space.row_state))
    rows = space.first_row[step.agents] + space.place_of[step.agents, step.states]
    own[rows] = step.chances.sum(axis=0)
    mass = reduce(lambda a, b: np.outer(a, b).ravel(), np.split(own, space.first_row[1:-1]))
    kls = optimum.log_z - reward / optimum.lam, optimum.control_cost
    return exact_measures(optimum.lam, kls, reward, 0.0, stag_measure(optimum.policy, mass), notes)


def _missed_edge(
    policy: ChainPolicy, optimum: ExactSolution, reach: Reach
) -> tuple[int, float] | None:
    """Of the edges that the policy never takes, p*'s likeliest, with its log-probability."""
    never = np.flatnonzero(policy.log_steps == -np.inf)
    if not never.size:
        return None
    log_mass = optimum.log_edge_probabilities(reach)[never]
    return None if log_mass.max() == -np.inf else (never[log_mass.argmax()], log_mass.max())


def _edge_text(reach: Reach, edge: int) -> str:
    layer = int(np.searchsorted(reach.edge_start, edge, "right")) - 1
    agent, t = divmod(layer, reach.steps)
    state = reach.source_state[edge]
    where = f"from {reach.problem.describe(state)}"
    return own_move_text(reach.problem, t, agent, int(reach.move[edge]), where)
