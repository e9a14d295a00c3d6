"""The boldest steps: compiled products, which must be exact, and cycles against the simulator's."""

import numpy as np

from ipuflow import exchange, ops
from ipuflow.base.arrays import AnyArray
from ipuflow.driver import sdk
from ipuflow.exchange.words import RETURN
from ipuflow.graph.graph import Graph
from ipuflow.program import Compute, Exchange, Repeat, TileProgram
from ipuflow.selftest.card import SIMULATOR, CardUnderTest, MismatchError, require_equal, run, source
from ipuflow.session import devices
from ipuflow.stages.pipeline import Pipeline
from ipuflow.target import chip
from ipuflow.target.dtypes import numpy_dtype

# The operands' dtype and that of the partial sums, for each of the kernels.
_PRODUCTS = [("float16", "float32"), ("float16", "float16"), ("float32", "float32"), ("float8_e4m3fnuz", "float16")]
_TILES = 16
_SIZE = 176  # an odd number of lines, for which the FP8 kernel also has the matrix unit zero its weights
# The model is within 2% of kernels that were timed on a card. Barriers were timed at 229 to 295 cycles.
_KERNEL_TOLERANCE = 0.05
_PHASE_TOLERANCE = 0.2
_MIXED_TOLERANCE = 0.1


def products(card: CardUnderTest) -> str:
    """The operands are small whole numbers, so every order of adding them gives the same sums."""
    g, inputs = _products_graph()
    outputs = run(card.device, g, inputs, tiles=_TILES)
    for dtype, partials in _PRODUCTS:
        a, b = (inputs[f"{name}_{dtype}"].astype(np.float64) for name in "ab")
        require_equal(f"a {dtype} product with {partials} partial sums", outputs[f"{dtype}_{partials}"], a @ b, "row")
    if card.has_new_flags and not card.device.is_simulated:
        sdk.keep_flags(card.device.amp_flags)
        return f"{len(_PRODUCTS)} kinds are exact, so the flags are kept for later builds"
    return f"{len(_PRODUCTS)} kinds are exact"


def cycles(card: CardUnderTest) -> str:
    g, inputs = _products_graph()
    loop = TileProgram({0: [Compute("count_up", 5000)]}, tiles=chip.ROW, assembly=source("routines"))
    rows = exchange.multicast(512, 0x60000, {1286: 0x90000}, 100)
    phases = TileProgram({tile: [Repeat(20, [Exchange(rows.get(tile, [RETURN]))])] for tile in range(chip.TILES)})
    workloads: dict[str, tuple[Pipeline, dict[str, AnyArray], float]] = {
        "a loop": (Pipeline(loop), {}, _KERNEL_TOLERANCE),
        "20 phases": (Pipeline(phases), {}, _PHASE_TOLERANCE),
        "the products": (Pipeline(g, tiles=_TILES), inputs, _MIXED_TOLERANCE),
    }
    figures = []
    agrees = True
    for name, (pipeline, given, tolerance) in workloads.items():
        counted, simulated = (_cycles(device, pipeline, given) for device in (card.device, SIMULATOR))
        figures.append(f"{name} {counted:,} against {simulated:,} simulated")
        agrees &= abs(counted - simulated) <= tolerance * simulated
    if not agrees:
        raise MismatchError("; ".join(figures))
    return "; ".join(figures)


def _cycles(device: devices.Device, pipeline: Pipeline, inputs: dict[str, AnyArray]) -> int:
    with devices.using(device), pipeline.load() as session:
        session.run(inputs)
        return session.cycles or 0


def _products_graph() -> tuple[Graph, dict[str, AnyArray]]:
    rng = np.random.default_rng(0)
    g = Graph()
    inputs: dict[str, AnyArray] = {}
    for dtype in dict(_PRODUCTS):
        for name in "ab":
            inputs[f"{name}_{dtype}"] = rng.integers(-2, 3, (_SIZE, _SIZE)).astype(numpy_dtype(dtype))
            g.input(f"{name}_{dtype}", (_SIZE, _SIZE), dtype)
    for dtype, partials in _PRODUCTS:
        g.output(f"{dtype}_{partials}", ops.matmul(g.tensor(f"a_{dtype}"), g.tensor(f"b_{dtype}"), partials=partials))
    return g, inputs
