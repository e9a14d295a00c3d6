"""From a graph of machine operations to assembly."""
