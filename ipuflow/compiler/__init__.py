"""From a graph to a program for each tile: lowering, placement, routing and code generation."""
