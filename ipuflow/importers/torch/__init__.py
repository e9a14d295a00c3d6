"""PyTorch modules as graphs: export, then convert. PyTorch itself is imported only when it is needed."""

import importlib.util
from collections.abc import Mapping, Sequence
from typing import Any

from ipuflow.base.errors import Error
from ipuflow.graph.graph import Graph


def from_torch(
    module: Any,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dtype: Any = None,
    partials: str = "float32",
) -> Graph:
    """The graph of `module(*args, **kwargs)`, with the module's weights as parameters.

    The tensors among the arguments give the shapes and dtypes of its inputs. The module is computed in its own types,
    unless `dtype` is "float16", which is mixed precision, or "float32". `partials` is the type of the sums in its
    float16 products.
    """
    if not importlib.util.find_spec("torch"):
        raise Error('from_torch needs the torch package; in the checkout, run: pip install ".[torch]"')
    from ipuflow.importers.torch.importing import graph_of

    return graph_of(module, args, {} if kwargs is None else kwargs, dtype, partials)
