"""Barriers, and moving data between tiles and to the host."""
