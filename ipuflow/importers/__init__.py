"""Models from other frameworks, as graphs."""
