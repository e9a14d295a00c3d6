"""From one graph to a graph for each card, with what must pass between them."""
