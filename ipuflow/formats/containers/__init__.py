"""Archives and compressed streams, which a conversion unwraps to find the tiles."""
