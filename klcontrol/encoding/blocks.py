"""Factors of one role, side by side, as they go into a ``Packed`` graph."""

from typing import NamedTuple

from inference.support.arrays import Floats, Ints


class Block(NamedTuple):
    """A dense block has no ``entries``."""

    layer: Ints
    term: Ints
    arities: Ints
    sizes: Ints
    scopes: Ints
    entries: Ints
    reward: Floats  # none for the moves, whose many weights are written in place
