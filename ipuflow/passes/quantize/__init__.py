"""Quantising a graph: finding its layers, measuring what they can bear, and rewriting them."""
