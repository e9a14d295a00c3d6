"""The commands that work on profiles."""
