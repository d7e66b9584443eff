"""The stag hunt for other libraries' learners. Only the environment itself needs PettingZoo."""

from typing import TYPE_CHECKING, Any

from klcontrol.environment.observations import control_penalty, observation_policy

if TYPE_CHECKING:
    from klcontrol.environment.parallel import StagHuntEnv

__all__ = ["StagHuntEnv", "control_penalty", "observation_policy"]


def __getattr__(name: str) -> Any:
    if name != "StagHuntEnv":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from klcontrol.environment.parallel import StagHuntEnv

    return StagHuntEnv
