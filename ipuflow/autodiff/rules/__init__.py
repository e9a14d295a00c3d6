"""The gradient rules. Each function here whose name ends in `_gradient` is one, and a primitive's record names it.

A rule is `rule(options, dy, y, *inputs)`, where `y` is the node's value and `dy` the gradient with respect to that. It
gives the gradient with respect to its one input, or a list with an entry for each of the first inputs. None stands for
zeros. An entry may have any float dtype, and the broadcast shape: the sweep sums and converts it. What nobody asks
for is dropped later, like any unused node.
"""

from collections.abc import Callable, Mapping
from typing import Any

from ipuflow.autodiff.rules import elementwise, indexing, library, norms, products, reductions, views, windows

RULES: Mapping[str, Callable[..., Any]] = {
    name: rule
    for module in (elementwise, indexing, library, norms, products, reductions, views, windows)
    for name, rule in vars(module).items()
    if name.endswith("_gradient")
}
