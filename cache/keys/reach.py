"""What hashing a value finds out about it, besides its digest."""

import sys
from dataclasses import dataclass, field
from typing import Any

from ipuflow.cache.keys import origins

_CLOCK = "it reads the clock"
_BY_NAME = "it looks up code by name"
_RANDOM_STATE = "it reads the state of a global random generator"

# By library: the names through which code reads what neither a key nor an audit hook can see.
_UNSEEN_BY_LIBRARY = {
    "time": dict.fromkeys(("time", "time_ns", "ctime", "gmtime", "localtime", "strftime", "asctime"), _CLOCK),
    "datetime": dict.fromkeys(("now", "utcnow", "today"), _CLOCK),
    "pandas": dict.fromkeys(("now", "utcnow", "today"), _CLOCK),
    "sys": dict.fromkeys(("modules", "_getframe"), _BY_NAME) | {"stdin": "it reads standard input"},
    "inspect": dict.fromkeys(("currentframe", "getmodule", "getsource", "getsourcelines"), _BY_NAME),
    "gc": dict.fromkeys(("get_objects", "get_referrers"), _BY_NAME),
    "typing": {"get_type_hints": _BY_NAME},
    "numpy": {"get_state": _RANDOM_STATE},
    "random": {"getstate": _RANDOM_STATE},
    "torch": dict.fromkeys(("get_rng_state", "initial_seed", "fork_rng"), _RANDOM_STATE),
    # The hooks replace these in `os`, and `from os import stat` keeps the original.
    "posix": dict.fromkeys(
        ("stat", "lstat", "access", "readlink", "getcwd", "urandom"), "it calls the system directly"
    ),
}
_UNSEEN = {
    **dict.fromkeys(("__subclasses__", "__globals__", "__import__", "__annotations__", "f_globals"), _BY_NAME),
    **dict.fromkeys(("st_mtime", "st_mtime_ns", "st_ctime", "st_atime", "getmtime", "getctime"), "it reads file times"),
}


@dataclass
class Reach:
    modules: set[str] = field(default_factory=set)  # ipuflow's in full, and libraries by their top-level names
    has_user_code: bool = False
    user_imports: set[str] = field(default_factory=set)  # the user's modules that functions import in their bodies
    memoised: list[Any] = field(default_factory=list)  # the user's `functools.cache` functions that hold nothing yet
    has_memoised_results: bool = False
    generator_calls: set[str] = field(default_factory=set)  # such as `numpy.random.rand`
    names: set[str] = field(default_factory=set)  # of the attributes and library functions that the user's code uses
    texts: set[str] = field(default_factory=set)  # strings and paths, any of which may name a file
    unhashable: set[str] = field(default_factory=set)  # attributes that had to be left out of the digest

    def must_run_in_caller(self, shares_memory: bool) -> bool:
        """On threads, stages would draw each other's random numbers. Workers are not sent all of the state."""
        if shares_memory:
            return bool(self.generator_calls)
        draws_unseeded = bool(self.generator_calls) and not any(name.endswith("seed") for name in self.generator_calls)
        return draws_unseeded or bool(self.user_imports) or self.has_memoised_results

    def blind_spot(self) -> str | None:
        """Why no key can stand for all that this code depends on, if that is so."""
        unseen = dict(_UNSEEN)
        for library in sorted(self.modules):
            unseen |= _UNSEEN_BY_LIBRARY.get(library, {})
        if used := sorted(self.names & unseen.keys()):
            return f"{unseen[used[0]]} ({used[0]})"
        computes_names = bool(self.names & {"getattr", "vars", "__dict__"})
        for name in sorted(self.unhashable):
            if computes_names or name in self.names or name in self.texts:
                return f"it can reach {name}, which cannot be hashed"
        return None


def may_open_files_natively(modules: set[str]) -> bool:
    """Whether any of these libraries might open a file from compiled code, which Python does not report."""
    tops = {origins.top_level(module) for module in modules}
    return bool(tops - sys.stdlib_module_names - {"ipuflow", "numpy"})
