"""Building a graph for several cards."""
