"""Giving a plan's buffers their addresses, and saying why when they do not fit."""
