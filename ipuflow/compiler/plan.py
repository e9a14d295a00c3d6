"""A plan: buffers, and the steps that all tiles take together. It has no addresses yet."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ipuflow.arrays import Ints
from ipuflow.exchange.transfers import Transfers
from ipuflow.graph.nodes import Shape
from ipuflow.layout import LINE, Layout

UNIT = 32  # bytes. Kernels count in these, and every buffer is aligned to one


@dataclass(frozen=True)
class Buffer:
    """Memory at one address on every tile."""

    role: str
    node: int | None
    size: int
    must_interleave: bool = False
    is_weights: bool = False  # which load faster from interleaved memory


@dataclass(frozen=True)
class Sharded:
    """A tensor in a buffer."""

    buffer: int
    layout: Layout
    dtype: str
    zero_padded: bool = False  # whether its lines are known to end in zeros

    @property
    def line_bytes(self) -> int:
        return LINE * np.dtype(self.dtype).itemsize

    @property
    def shard_bytes(self) -> int:
        return self.layout.lines * self.line_bytes


@dataclass(frozen=True)
class Compute:
    """Calls of one kernel. A tile makes its calls in order."""

    node: int
    kernel: str
    tiles: Ints
    arguments: Ints  # a row for each call. The first are offsets in `buffers`
    buffers: tuple[int, ...]
    cycles: int  # a generous estimate, for the slowest tile

    def __str__(self) -> str:
        return f"{self.kernel}({', '.join(f'b{each}' for each in self.buffers)}) on {len(set(self.tiles))} tiles"


@dataclass(frozen=True)
class Move:
    source: int
    target: int
    transfers: Transfers  # with offsets in the two buffers for addresses


@dataclass(frozen=True)
class Exchange:
    node: int
    moves: tuple[Move, ...]

    @property
    def buffers(self) -> tuple[int, ...]:
        return tuple(buffer for move in self.moves for buffer in (move.source, move.target))

    def __str__(self) -> str:
        moves = (f"b{move.source} -> b{move.target} in {len(move.transfers):,} transfers" for move in self.moves)
        return f"exchange {', '.join(moves)}"


Step: TypeAlias = Compute | Exchange


@dataclass(frozen=True)
class HostTensor:
    name: str
    shape: Shape
    value: Sharded


@dataclass(frozen=True)
class Plan:
    """The parameters are sent once. Then each call sends the inputs, takes the steps and fetches the outputs."""

    tiles: int
    buffers: tuple[Buffer, ...]
    apart: tuple[tuple[int, int], ...]  # buffers that may not share a memory element
    parameters: tuple[HostTensor, ...]
    inputs: tuple[HostTensor, ...]
    steps: tuple[Step, ...]
    outputs: tuple[HostTensor, ...]  # the last holds a cycle stamp from before each step, and one from after all

    @property
    def stamps(self) -> HostTensor:
        return self.outputs[-1]

    def __repr__(self) -> str:
        def host(verb: str, tensors: tuple[HostTensor, ...]) -> list[str]:
            return [f'  {verb} "{each.name}" in b{each.value.buffer}: {each.value.layout}' for each in tensors]

        return "\n".join(
            [
                f"plan for {self.tiles} tiles",
                *(
                    f"  b{index}: {each.size:,} bytes, {each.role}{f' of node {each.node}' * (each.node is not None)}"
                    for index, each in enumerate(self.buffers)
                ),
                "once",
                *host("receive", self.parameters),
                "each call",
                *host("receive", self.inputs),
                *(f"  {index}: {step}, for node {step.node}" for index, step in enumerate(self.steps)),
                *host("send", self.outputs),
            ]
        )
