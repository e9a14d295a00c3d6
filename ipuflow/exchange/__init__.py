"""Rows: the timed code that moves words between tiles, and between tiles and the host."""

from ipuflow.exchange.canonical import multicast, paired_multicast, point_to_point
from ipuflow.exchange.fanning import fan_out
from ipuflow.exchange.phase import schedule
from ipuflow.exchange.transfers import ExchangeError
from ipuflow.exchange.verifier import verify

__all__ = [
    "ExchangeError",
    "fan_out",
    "multicast",
    "paired_multicast",
    "point_to_point",
    "schedule",
    "verify",
]
