"""A problem: its dynamics and rewards, and the states that can be reached."""
