"""Choosing the messages of a phase, their order, and when each starts."""
