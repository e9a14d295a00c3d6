"""The kernel compiler: from a typed subset of Python to worker code."""
