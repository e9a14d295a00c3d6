"""Reverse-mode differentiation: `grad`, and the rule for each primitive."""
