"""The passes that only graphs with gradients need."""
