"""The fabric as a graph, lowered once to arrays."""
