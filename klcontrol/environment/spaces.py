"""Gymnasium's description of what hunters observe."""

from collections.abc import Callable
from typing import Any

import numpy as np

from klcontrol.environment.extra import from_the_extra
from klcontrol.stag_hunt.grid import MOVES
from klcontrol.stag_hunt.views import PLANES, View

with from_the_extra():
    from gymnasium import spaces


def space_of(view: View, arrange: Callable[[Any], Any]) -> spaces.Space[Any]:
    """The space of an observation. ``arrange`` lays out one hunter's bounds as in it."""

    def box(low: int, high: Any, dtype: Any) -> spaces.Box:
        highest = np.array(arrange(high), dtype)
        return spaces.Box(np.full_like(highest, low), highest, dtype=dtype)

    if view.kind == "flat":
        return box(-1, np.ones(view.shape), np.float32)
    if view.kind == "planes":
        high = np.ones(view.shape)
        high[PLANES.index("other hunters")] = max(view.n_hunters - 1, 1)
        high[PLANES.index("stags")] = max(view.n_agents - view.n_hunters, 1)
        return box(0, high, np.float32)
    last_cell = [size - 1 for size in view.grid]
    vector = [view.horizons.max(), view.n_hunters - 1, *last_cell * (view.n_agents + 1)]
    mask = box(0, np.ones(len(MOVES)), np.int8)
    return spaces.Dict({"observation": box(0, np.array(vector), np.int64), "action_mask": mask})
