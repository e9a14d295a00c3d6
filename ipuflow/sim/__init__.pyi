from .chip import Chip as Chip
from .tile import Tile as Tile
