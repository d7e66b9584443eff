"""The experiments of Requena's 2017 thesis on the stag hunt, with p* beside every result."""

from comparisons.thesis.design import Design
from comparisons.thesis.reproduction import reproduce_thesis

__all__ = ["Design", "reproduce_thesis"]
