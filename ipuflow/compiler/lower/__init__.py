"""Lowering: the rule that turns each kind of node into steps of a plan."""
