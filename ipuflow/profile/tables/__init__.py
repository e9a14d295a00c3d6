"""The tables that follow from a recording."""
