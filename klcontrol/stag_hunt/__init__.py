"""The stag hunt. It is a leaf: nothing general imports it."""
