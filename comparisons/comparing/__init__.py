"""``compare``: its request, methods and tasks, the results that they give, and their report."""
