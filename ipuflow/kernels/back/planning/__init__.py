"""Scheduling a crowded block together with the choice of its floating-point registers."""
