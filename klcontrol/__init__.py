from klcontrol.problem import Problem
from klcontrol.stag_hunt import StagHunt

__all__ = ["Problem", "StagHunt"]
