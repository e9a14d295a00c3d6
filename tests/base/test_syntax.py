import gc
import time
from concurrent.futures import ThreadPoolExecutor

from ipuflow.base.syntax import parse_module


def test_threads_that_take_turns_inside_the_parser():
    """The collector can run in the middle of a parse, and a callback of its can let another thread in."""

    def let_others_run(phase, details):
        time.sleep(0)

    def parse_at(depth):
        return parse_at(depth - 1) if depth else len(parse_module("x = [a + b]\n" * 500).body)

    gc.callbacks.append(let_others_run)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(parse_at, range(24))) == {500}
    finally:
        gc.callbacks.remove(let_others_run)
