"""Help a slow fixed-point iteration along: damp it when it stalls, and leap when it creeps.

At low temperature, BP's log messages often move a nat a round along a straight line that is
thousands of nats long. Two successive moves in one direction give that line, and the ratio of
their lengths says how far it goes (Aitken's extrapolation). Fixed points are unchanged.
"""

import numpy as np

from inference.support.arrays import Floats, Ints

DAMPING_STEPS = (0.0, 0.3, 0.5)  # damping slows a steady run, so it is raised only at a stall
_PROGRESS, _PATIENCE = 0.9, 12  # a stall: the residual has not shrunk so much in so many rounds
_FIRST_ROUND, _CYCLE = 8, 6  # of each cycle, three rounds settle the last leap and three measure
_STRAIGHT = 0.999  # the cosine between two moves along one line
# A trust region, in rounds: it grows while leaps reach it, and shrinks when the line bends.
_SHORTEST_LIMIT, _LONGEST_LIMIT, _GROWTH = 4.0, 1e6, 4.0
_USEFUL_LEAP = 2  # skipping more rounds than this is progress, and puts off more damping
FAR = -1e100  # stands in for -inf, so that differences and their squares are finite


class Accelerator:
    """Watches the rounds of one run. ``moving`` indexes the messages that they change."""

    def __init__(self, moving: Ints) -> None:
        self._moving = moving
        self._dampings = list(DAMPING_STEPS)
        self._best, self._best_round = np.inf, 0
        self._trail: list[Floats] = []
        self._limit = _SHORTEST_LIMIT

    def after_round(self, iteration: int, residual: float, messages: Floats) -> float:
        """Perhaps move ``messages`` on. Returns the damping for the next round."""
        if residual < _PROGRESS * self._best:
            self._best, self._best_round = residual, iteration
        if iteration >= _FIRST_ROUND and (iteration - _FIRST_ROUND) % _CYCLE >= _CYCLE - 3:
            self._trail.append(np.maximum(messages[self._moving], FAR))
        if len(self._trail) == 3 and self._leap(messages) > _USEFUL_LEAP:
            self._best_round = max(self._best_round, iteration - _PATIENCE // 2)
        if len(self._dampings) > 1 and iteration - self._best_round >= _PATIENCE:
            self._dampings.pop(0)
            self._best, self._best_round = np.inf, iteration
        return self._dampings[0]

    def _leap(self, messages: Floats) -> float:
        """Extrapolate the trail if it is straight. Returns how many rounds that skips."""
        (first, second), self._trail = np.diff(self._trail, axis=0), []
        along, before, after = (first * second).sum(), (first**2).sum(), (second**2).sum()
        if not along > _STRAIGHT * np.sqrt(before) * np.sqrt(after):
            self._limit = max(_SHORTEST_LIMIT, self._limit / _GROWTH)
            return 0.0
        rounds = along / (before - along) if along < before else np.inf
        if rounds > self._limit:
            rounds, self._limit = self._limit, min(self._limit * _GROWTH, _LONGEST_LIMIT)
        messages[self._moving] += rounds * second
        return float(rounds)
