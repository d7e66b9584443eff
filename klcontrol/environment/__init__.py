"""The stag hunt for other libraries' learners. Only the environments need PettingZoo."""

from typing import TYPE_CHECKING

from _klcontrol_packages import load_on_use

if TYPE_CHECKING:
    from klcontrol.environment.central import CentralStagHunt as CentralStagHunt
    from klcontrol.environment.observations import observation_policy as observation_policy
    from klcontrol.environment.parallel import StagHuntEnv as StagHuntEnv
    from klcontrol.environment.penalty import control_penalty as control_penalty
    from klcontrol.environment.recording import Recording as Recording
    from klcontrol.environment.vector import VectorStagHunt as VectorStagHunt
else:
    __all__, __getattr__, __dir__ = load_on_use(globals())
