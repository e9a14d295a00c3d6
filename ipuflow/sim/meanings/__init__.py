"""What each instruction does. Importing these modules fills `cpu.MEANINGS`."""

from ipuflow.sim.meanings import accumulators, control, exchange, floats, integers, loads, random

__all__ = ["accumulators", "control", "exchange", "floats", "integers", "loads", "random"]
