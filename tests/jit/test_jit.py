"""Compiled functions are kept between processes."""

import inspect
import sys

from ipuflow.exchange.scheduling.rounds import _take_rounds
from ipuflow.jit import jit


def test_machine_code_is_kept_under_a_new_pycache_prefix(tmp_path, monkeypatch):
    """Where no bytecode is written, nothing else makes the prefix's folders."""
    monkeypatch.setattr(sys, "pycache_prefix", str(tmp_path / "prefix"))
    function = inspect.unwrap(_take_rounds)
    assert jit._remembered(function, "a CPU", lambda: b"first") == b"first"
    assert jit._remembered(function, "a CPU", lambda: b"second") == b"first"
    assert len(list(tmp_path.rglob("*.o"))) == 1
