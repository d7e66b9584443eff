"""What the factors of an encoding say about themselves."""

from enumeration import random_problem, seeds
from hypothesis import given

from inference.support.limits import Limits
from klcontrol.encoding.builder import Encoding, Role
from klcontrol.model.reach import explore


@given(seeds)
def test_role_agent_time_and_term_agree_with_the_names_of_a_factors_variables(seed):
    problem, _ = random_problem(seed)
    encoding = Encoding(explore(problem, Limits()))
    names, (agents, times) = encoding.names(), encoding.reach.agent_and_time(encoding.layer)
    for f, (role, agent, t) in enumerate(zip(encoding.role, agents, times, strict=True)):
        scope, term = [names[v] for v in encoding.graph.scope(f)], encoding.term[f]
        if role == Role.MOVE:
            assert scope == [("x", agent, t - 1) if t > 1 else ("start",), ("x", agent, t)]
        elif role == Role.SITE:
            assert scope == [("x", agent, t), ("site", agent, t)]
        elif role == Role.LINK:
            scope.remove(("site", agent, t))
            assert all(name[:3] == ("count", term, t) for name in scope)
        else:
            assert scope == [("x", each, t) for each in problem.payoffs.tables[term].agents]
