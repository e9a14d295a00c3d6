"""Lowering decisions to a plan. A rule emits one group's steps, from its work and its operands alone."""
