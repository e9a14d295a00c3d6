"""The stages from a graph to boot frames."""
