"""Lowering of the nodes with which users decide what lives and runs on which tile, and talk to the host."""
