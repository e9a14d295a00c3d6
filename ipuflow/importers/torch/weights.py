"""What training needs to know of a module's weights: which are trained, and their names in its `state_dict`."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from ipuflow.base.arrays import AnyArray
from ipuflow.graph.graph import Graph
from ipuflow.importers.torch.arrays import array_of


def note_weights(graph: Graph, module: torch.nn.Module, names: Mapping[str, str]) -> None:
    """`names` has the graph's name for each weight that it holds. Tied weights are there under one of their keys."""
    weights = {
        key: value for key, value in module.state_dict(keep_vars=True).items() if isinstance(value, torch.Tensor)
    }
    parameters = dict(module.named_parameters(remove_duplicate=False))
    by_identity = {id(value): names[key] for key, value in (weights | parameters).items() if key in names}
    trainable = {by_identity.get(id(value)) for value in parameters.values() if value.requires_grad}
    state_dict: dict[str, str | AnyArray] = {
        key: by_identity.get(id(value)) or _copy_of(value) for key, value in weights.items()
    }
    tracer = graph.builder
    tracer.notes = replace(tracer.notes, frozen=frozenset(tracer.parameters.keys() - trainable), state_dict=state_dict)


def _copy_of(weight: torch.Tensor) -> AnyArray:
    dense = weight.detach().to_dense()
    return np.array(dense.resolve_conj().numpy() if dense.is_complex() else array_of(dense))
