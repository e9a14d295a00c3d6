"""Parsing Python from any thread.

In some releases of Python 3.11 and 3.12, two threads inside `ast.parse` at once get a SystemError (CPython's
gh-106905). All our parsing therefore goes through here, one call at a time.
"""

import ast
import os
import threading

_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def parse_module(source: str | bytes) -> ast.Module:
    with _lock:
        return ast.parse(source)


def parse_expression(source: str) -> ast.expr:
    with _lock:
        return ast.parse(source, mode="eval").body
