"""Generating kernels, as source text for the kernel compiler."""
