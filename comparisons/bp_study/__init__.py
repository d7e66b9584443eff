"""Belief propagation graded against p*: the paper's experiments, and BP against sampling."""

from comparisons.bp_study.reproduction import reproduce_bp
from comparisons.bp_study.tasks import Design

__all__ = ["Design", "reproduce_bp"]
