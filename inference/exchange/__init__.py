"""Models to and from UAI files, pgmpy and networkx."""
