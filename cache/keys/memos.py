"""The user's `functools.cache` functions. What they hold is state, and it hides the reads that made it.

Results from before a stage runs are hashed. An empty function is lent to the stages of one round of work: the reads
made inside it count for each of them that can reach it, and it is emptied when the round ends.
"""

import functools
import gc
import weakref
from types import CodeType
from typing import Any

from ipuflow.cache.keys.reads import ReadLog

MemoisedFunction: Any = type(functools.cache(len))

_lent: weakref.WeakKeyDictionary[Any, ReadLog] = weakref.WeakKeyDictionary()
_logs_by_code: weakref.WeakValueDictionary[int, ReadLog] = weakref.WeakValueDictionary()


def results_held(function: Any) -> list[Any]:
    """Its arguments and results so far, leaving out those that stages have added in this round."""
    if function in _lent or not function.cache_info().currsize:
        return []
    # Only the garbage collector can see inside. The list also has the wrapped function, which does no harm.
    return [held for held in gc.get_referents(function) if held is not vars(function) and not _is_index(held)]


def _is_index(held: object) -> bool:
    """A cache of bounded size lists its arguments and results directly, and has a dict of links besides."""
    return type(held) is dict and type(next(iter(held.values()), None)).__name__ == "_lru_list_elem"


def lend(function: Any) -> ReadLog:
    """The log of what has been read inside an empty function during this round."""
    log = _lent.setdefault(function, ReadLog())
    if code := getattr(function.__wrapped__, "__code__", None):
        log = _lent[function] = _logs_by_code.setdefault(id(code), log)
    return log


def log_for(code: CodeType) -> ReadLog | None:
    return _logs_by_code.get(id(code)) if _lent else None


def end_round() -> None:
    for function in list(_lent):
        function.cache_clear()
    _lent.clear()
    _logs_by_code.clear()
