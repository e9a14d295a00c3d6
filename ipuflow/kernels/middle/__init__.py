"""Passes over a traced kernel, whose values are still each assigned once."""
