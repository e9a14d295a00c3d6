"""Passes for convolutional models."""
