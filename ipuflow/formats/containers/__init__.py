"""Converting whatever holds a chip's tiles: unwrapping archives and compressed streams, layer by layer."""
