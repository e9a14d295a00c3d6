"""The numerical library: each routine as loops, views, products and kernels, for a given number of tiles."""
