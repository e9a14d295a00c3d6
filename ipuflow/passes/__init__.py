"""Passes: functions from a computation to a computation that means the same. `sequence.py` lists them in order."""
