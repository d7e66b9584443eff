"""Make the planner take one way of solving, so that small problems test each."""

from contextlib import contextmanager

import pytest

from klcontrol.solvers.exact import planning
from klcontrol.solvers.exact.joint import forward, plan, tables
from klcontrol.solvers.exact.policy import OptimalPolicy

ENGINES = ["tree", "joint", "joint, as if large"]


@contextmanager
def only(engine):
    with pytest.MonkeyPatch.context() as patch:
        if engine == "tree":
            patch.setattr(plan.JointPlan, "fits", False)
        else:
            patch.setattr(planning, "_no_tree_can_win", lambda joint: True)
            patch.setattr(OptimalPolicy, "_by_listing", lambda *_: engine == "joint")
        if engine == "joint, as if large":  # on threads, from checkpoints
            patch.setattr(tables, "_SHARED_EFFORT", 0)
            patch.setattr(forward, "_SHARED_ENTRIES", 0)
            patch.setattr(plan, "_ALL_KEPT_BYTES", 0)
            patch.setattr(plan, "_MARGINALS_SHARE", 1e-12)
            patch.setattr(plan, "_FREELY_KEPT_BYTES", 0)
        yield
