"""Matrix products and attention. `decide` reads the graph, `planner` chooses a schedule, and `emit` follows it."""
