"""The loops that compute one message, or undo one step to draw a sample."""
