"""The plan: buffers, and the steps that all tiles take together."""
