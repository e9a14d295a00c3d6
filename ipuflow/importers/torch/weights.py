"""What training needs to know of a module's weights: which are trained, and their names in its `state_dict`."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from ipuflow.base.arrays import AnyArray
from ipuflow.graph.graph import Graph
from ipuflow.importers.common.refusals import UnsupportedError
from ipuflow.importers.torch.arrays import array_of


def note_weights(graph: Graph, module: torch.nn.Module, names: Mapping[str, str]) -> None:
    """`names` has the graph's name for each weight that it holds. Tied weights are there under one of their keys."""
    weights = {
        key: value for key, value in module.state_dict(keep_vars=True).items() if isinstance(value, torch.Tensor)
    }
    parameters = dict(module.named_parameters(remove_duplicate=False))
    by_identity = {id(value): names[key] for key, value in (weights | parameters).items() if key in names}
    trainable = {by_identity.get(id(value)) for value in parameters.values() if value.requires_grad}
    state_dict: dict[str, str | AnyArray] = {}
    for key, value in weights.items():
        # A weight that the call does not read may be one that NumPy cannot hold. It is then left out.
        with contextlib.suppress(UnsupportedError):
            state_dict[key] = by_identity.get(id(value)) or _copy_of(value)
    tracer = graph.builder
    tracer.notes = replace(tracer.notes, frozen=frozenset(tracer.parameters.keys() - trainable), state_dict=state_dict)


def _copy_of(weight: torch.Tensor) -> AnyArray:
    dense = weight.detach().to_dense()
    is_only_numpys = dense.is_complex() or dense.dtype in (torch.uint32, torch.uint64)  # the chip has no such type
    return np.array(dense.numpy(force=True) if is_only_numpys and not dense.is_meta else array_of(dense))
