"""Problems other than the stag hunt, written with the public names alone."""

from klcontrol.examples.blocks import BlocksWorld, blocks_world

__all__ = ["BlocksWorld", "blocks_world"]
