"""What to tell a user whose kernel has a name that means nothing there."""

import builtins
import difflib
import math
from collections.abc import Collection

import numpy as np

_WRITTEN_AS = {
    "round": "lang.rint(x)",
    "tan": "lang.sin(x) / lang.cos(x)",
    "log10": f"lang.log2(x) * {math.log10(2):.9f}",
}


def hint_for(name: str, known: Collection[str]) -> str:
    """A well-known name is not misspelt, and the one nearest to it is another function, as tanh is to tan."""
    if name in _WRITTEN_AS:
        return f"write {_WRITTEN_AS[name]}"
    is_well_known = any(name in vars(module) for module in (builtins, math, np))
    nearest = [] if is_well_known else difflib.get_close_matches(name, known, 1)
    return f"did you mean {nearest[0]}?" if nearest else "docs/reference/kernels.md lists what kernels can use"
