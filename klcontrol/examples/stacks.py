"""The arrangements of blocks on a ring, up to some of its symmetries, and the walk between them.

An arrangement's *code* has its heights as digits. A move adds a constant to the code of each of
its images, and the greatest of those codes names the state.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

_BATCH = 2**16  # moves made at once, which stay in the processor's cache


def ring_symmetries(n_sites: int, kept: NDArray[Any] | None) -> NDArray[np.int64]:
    """The rotations and reflections, (symmetry, site), that leave the heights ``kept`` alone."""
    rotations = (np.arange(n_sites) + np.arange(n_sites)[:, None]) % n_sites
    every = np.unique(np.concatenate([rotations, rotations[:, ::-1]]), axis=0)
    return every if kept is None else every[(kept[every] == kept).all(axis=1)]


class Stacks:
    """Every arrangement of the blocks of ``start``, as ``heights`` (state, site)."""

    def __init__(self, start: NDArray[Any], symmetries: NDArray[Any]) -> None:
        self.n_sites, self.n_blocks = len(start), int(start.sum())
        base = self.n_blocks + 1
        kind = np.int64 if base**self.n_sites < 2**63 else object  # Python's integers have no end
        self._places = np.array([base**digit for digit in reversed(range(self.n_sites))], kind)
        self._images = self._places[symmetries]  # (symmetry, site)
        self._sources = np.tile(np.arange(self.n_sites), 2)
        targets = (self._sources + np.repeat([-1, 1], self.n_sites)) % self.n_sites
        self._shifts = self._images[:, targets] - self._images[:, self._sources]

        # Moves can be undone, so a layer's neighbours lie in it, or one before, or one after.
        layers = [np.empty(0, kind), self._code(start[None])]
        while len(layers[-1]):
            near = np.concatenate([_distinct(found) for found in self._moved(layers[-1])])
            known = np.concatenate([[-1], *layers[-2:]])
            layers.append(np.setdiff1d(_distinct(near), known, assume_unique=True))
        self._codes = np.sort(np.concatenate(layers))
        self.heights = np.empty((len(self._codes), self.n_sites), np.min_scalar_type(base))
        for site, place in enumerate(self._places):
            self.heights[:, site] = self._codes // place % base

    def _code(self, heights: NDArray[Any]) -> Any:
        return (heights @ self._images.T).max(axis=-1)

    def numbers(self, heights: NDArray[Any]) -> Any:
        """The states of arrangements (..., site)."""
        return self._codes.searchsorted(self._code(heights))

    def _moved(self, codes: NDArray[Any]) -> Iterator[NDArray[Any]]:
        """Batch by batch, the code after each move, (move, state); -1 from an empty stack."""
        size = max(_BATCH // len(self._sources), 1)
        for first in range(0, len(codes), size):
            heights = codes[first : first + size] // self._places[:, None] % (self.n_blocks + 1)
            greatest = np.zeros((len(self._sources), heights.shape[1]), codes.dtype)
            for image, shifts in zip(self._images @ heights, self._shifts, strict=True):
                np.maximum(greatest, image + shifts[:, None], out=greatest)
            yield np.where(heights[self._sources] > 0, greatest, -1)

    def walk(self) -> Any:
        """The passive matrix. It has one more state, where moves from an empty stack end."""
        n_states, n_moves = len(self._codes), len(self._sources)
        targets = np.full((n_states + 1, n_moves + 1), n_states, np.int32)
        targets[:, -1], done = np.arange(n_states + 1), 0
        for codes in self._moved(self._codes):
            rows = slice(done, done := done + codes.shape[1])
            targets[rows, :-1] = np.where(codes < 0, n_states, self._codes.searchsorted(codes)).T
        row = np.append(np.ones(n_moves), self.n_sites) / (3 * self.n_sites)
        chances = np.tile(row, len(targets))
        row_start = np.arange(0, targets.size + 1, n_moves + 1, dtype=np.int32)
        matrix = csr_array((chances, targets.ravel(), row_start), shape=(len(targets),) * 2)
        matrix.sum_duplicates()
        return matrix


def _distinct(codes: NDArray[Any]) -> Any:
    """As ``np.unique``, whose hashing is many times slower than a sort here."""
    ordered = np.sort(codes, axis=None)
    return ordered[np.append(True, ordered[1:] != ordered[:-1])]
