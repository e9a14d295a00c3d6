"""An open compiler, simulator and driver for the Graphcore IPU21. Each name is imported when it is first used."""

import importlib
from typing import TYPE_CHECKING, Any

from ipuflow import sources  # noqa: F401  (it must know when the first of our code was loaded)
from ipuflow.errors import Error

if TYPE_CHECKING:
    from ipuflow import asm, exchange, formats, lang, ops, program, sim, tiles
    from ipuflow.cache.artifacts import Artifact, File, stage
    from ipuflow.cache.options import option
    from ipuflow.cache.problems import CacheWarning
    from ipuflow.graph.graph import Graph
    from ipuflow.graph.tensor import Tensor
    from ipuflow.kernels.kernel import kernel
    from ipuflow.onnx import from_onnx
    from ipuflow.profile import Profile
    from ipuflow.program import TileProgram
    from ipuflow.session import load
    from ipuflow.stages import baremetal
    from ipuflow.stages.pipeline import Pipeline
    from ipuflow.stages.sweep import Sweep

__all__ = [
    "Artifact",
    "CacheWarning",
    "Error",
    "File",
    "Graph",
    "Pipeline",
    "Profile",
    "Sweep",
    "Tensor",
    "TileProgram",
    "asm",
    "baremetal",
    "exchange",
    "formats",
    "from_onnx",
    "kernel",
    "lang",
    "load",
    "ops",
    "option",
    "program",
    "sim",
    "stage",
    "tiles",
]

_HOMES = {
    "Artifact": "cache.artifacts",
    "CacheWarning": "cache.problems",
    "File": "cache.artifacts",
    "Graph": "graph.graph",
    "Pipeline": "stages.pipeline",
    "Profile": "profile",
    "Sweep": "stages.sweep",
    "Tensor": "graph.tensor",
    "TileProgram": "program",
    "kernel": "kernels.kernel",
    "from_onnx": "onnx",
    "load": "session",
    "option": "cache.options",
    "stage": "cache.artifacts",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _HOMES:
            return getattr(importlib.import_module(f"ipuflow.{_HOMES[name]}"), name)
        if name in __all__:
            return importlib.import_module(f"ipuflow.{'stages.' * (name == 'baremetal')}{name}")
        raise AttributeError(f"module 'ipuflow' has no attribute {name!r}; it has {', '.join(__all__)}")


def __dir__() -> list[str]:
    return __all__
