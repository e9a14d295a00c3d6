"""The passes that every graph goes through before it is lowered, in order."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from ipuflow.ir.nodes import Computation
from ipuflow.ir.verify import verify
from ipuflow.passes.coarsen import coarsen_activations
from ipuflow.passes.decompose import decompose
from ipuflow.passes.flatten import flatten_batches, flatten_blocks
from ipuflow.passes.hoist import hoist_shared_values
from ipuflow.passes.images.bands import cut_into_bands
from ipuflow.passes.images.batch_norms import fold_batch_norms
from ipuflow.passes.images.host_views import view_on_host
from ipuflow.passes.inline import inline_calls
from ipuflow.passes.integers import spread_exactness, without_assertions
from ipuflow.passes.join import join_dense_layers
from ipuflow.passes.library.expand import expand_routines
from ipuflow.passes.long_scans import index_long_scans
from ipuflow.passes.roll import roll_layers
from ipuflow.passes.training.detaches import drop_detaches
from ipuflow.passes.training.recompute import recompute_values
from ipuflow.passes.transposes import cancel_transposes
from ipuflow.target import chip

Pass: TypeAlias = Callable[[Computation], Computation]

PASSES: tuple[Pass, ...] = (
    fold_batch_norms,  # first, since a pipeline looks for the same ones in the graph as it was written
    drop_detaches,
    coarsen_activations,
    inline_calls,
    cancel_transposes,
    spread_exactness,
    join_dense_layers,
    decompose,
    cut_into_bands,
    view_on_host,
    hoist_shared_values,
    roll_layers,
    index_long_scans,
    flatten_blocks,
    flatten_batches,
)


def run_passes(
    computation: Computation, saturates: bool = False, tiles: int = chip.TILES, recomputes: bool = False
) -> Computation:
    verify(computation)
    passes: list[Pass] = [without_assertions] if saturates else []
    passes += PASSES
    if computation.trains:  # what its loops keep for the backward pass has its final shape only after the others
        passes.remove(roll_layers)
        passes += [partial(recompute_values, by_layers=recomputes), roll_layers]
    passes.append(partial(expand_routines, tiles=tiles))  # last, so that every other pass sees a routine as one node
    for run_pass in passes:
        before, computation = computation, run_pass(computation)
        if computation is not before:
            verify(computation)
    return computation
