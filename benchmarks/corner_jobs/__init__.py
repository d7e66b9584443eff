"""The jobs of ``corners.py``, a module for each theme.

A theme has ``inputs(seed)``, its problems by name, and ``jobs(problem, folder)``, the calls that a
user would make on one of them. A job that is None does not apply to that problem.
"""
