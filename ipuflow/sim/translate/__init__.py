"""Translating hot worker code into the host's machine code."""
