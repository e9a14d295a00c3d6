"""What a profile takes from the graph: what each operation is, the arithmetic that it needs, and names for buffers."""
