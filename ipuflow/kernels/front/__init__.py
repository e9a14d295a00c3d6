"""From syntax to a graph of machine operations, by running the kernel on symbolic values."""
