"""Turning a chosen schedule into steps of a plan. Nothing here makes a choice, or sees a graph."""
