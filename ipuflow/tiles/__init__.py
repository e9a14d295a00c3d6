"""Deciding what lives and runs on which tile, inside a graph."""

from ipuflow.tiles.mapping import map
from ipuflow.tiles.partition import Partition
from ipuflow.tiles.placing import place

__all__ = ["Partition", "map", "place"]
