"""Where tensors lie: the decisions for a graph, and the record of placed values from which they are made."""
