"""Item functions for the cache's tests. Worker processes import them from here."""

import os
import time

import numpy as np

from ipuflow.base.items import cached_items


@cached_items("ramps")
def ramp(size):
    return {"values": np.arange(size), "label": str(size)}


@cached_items("impure things")
def scaled_by_environment(value):
    return value * int(os.environ["SCALE"])


@cached_items("slow things")
def maker_of(number, failure, parent):
    """The process that made it. Number 150 may raise an error, or kill the worker that makes it."""
    end = time.thread_time() + 0.002
    while time.thread_time() < end:
        pass
    if number == 150 and failure == "raise":
        raise ValueError("number 150")
    if number == 150 and failure == "die" and os.getpid() != parent:
        os._exit(1)
    return number, os.getpid()
