"""From a graph to a priced tree, without touching any weight."""
