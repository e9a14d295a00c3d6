"""Tracing loops, and deciding how each one runs."""
