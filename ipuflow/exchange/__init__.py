"""Rows: the timed code that moves words between tiles, and between tiles and the host."""

from ipuflow.exchange.canonical import multicast, point_to_point
from ipuflow.exchange.phase import Phase, schedule
from ipuflow.exchange.transfers import ExchangeError

__all__ = ["ExchangeError", "Phase", "multicast", "point_to_point", "schedule"]
