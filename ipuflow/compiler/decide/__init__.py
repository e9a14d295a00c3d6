"""Deciding a graph's groups, layouts and product schedules. Nothing here emits a step."""
