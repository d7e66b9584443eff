"""Where to draw the variables of a problem's factor graph."""

from typing import Any

from inference.graph import FactorGraph


def time_layout(graph: FactorGraph) -> dict[Any, tuple[float, float]]:
    """Return ``positions`` for ``draw_factor_graph``, for a graph made by ``factor_graph``.

    Time runs to the right, and each agent has a row. Below and right of a position lies its site,
    and right of that are the head counts, which pass from agent to agent.
    """
    names: list[Any] = graph.variables
    places: dict[Any, tuple[tuple[int, int], float]] = {}
    for name in names:
        match name:
            case ("x", agent, t):
                places[name] = (t, 0), agent
            case ("site", agent, t):
                places[name] = (t, 1), agent + 0.4
            case ("count", quorum, t, agent):
                places[name] = (t, 2 + quorum), agent + 0.4
            case ("start",):
                places[name] = (0, 0), max(n[1] for n in names if n[0] == "x") / 2
            case _:
                raise ValueError(f"{name!r} is not a variable of klcontrol.factor_graph")
    columns = sorted({column for column, _ in places.values()})
    x = {column: float(number) for number, column in enumerate(columns)}
    return {name: (x[column], -float(row)) for name, (column, row) in places.items()}
