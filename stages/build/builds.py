"""The stages from a graph, or from a user's tile program, to a package."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from ipuflow.asm.headers import for_flags
from ipuflow.base.errors import Error
from ipuflow.base.text import counted
from ipuflow.cache.artifacts import Artifact, Aside, FirstAccepted, Given
from ipuflow.compiler.memory.out_of_memory import OutOfMemory
from ipuflow.compiler.strategy import Strategy, strategies
from ipuflow.formats.stamps import Profiling
from ipuflow.formats.watch_tables import kernel_line_key
from ipuflow.ir.errors import GraphError
from ipuflow.ir.nodes import DEFAULT_ENTRY
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.host import INPUT, PRINT
from ipuflow.ir.traced import TracedGraph
from ipuflow.kernels.source import KernelSource
from ipuflow.passes.images.batch_norms import foldings
from ipuflow.passes.names import names_of, with_names
from ipuflow.passes.sequence import run_passes
from ipuflow.passes.training.state_entries import with_state_entries
from ipuflow.stages.build import resolve_program
from ipuflow.stages.build.assemble import assemble, device_files
from ipuflow.stages.build.codegen import codegen
from ipuflow.stages.build.decide import decide
from ipuflow.stages.build.exchange import exchange
from ipuflow.stages.build.kernels import kernels
from ipuflow.stages.build.link import link
from ipuflow.stages.build.lower import lower
from ipuflow.stages.build.optimize import optimize
from ipuflow.stages.build.package import package
from ipuflow.stages.build.place import place
from ipuflow.stages.build.resolve import resolve
from ipuflow.stages.run.prepare import prepared
from ipuflow.stages.run.recording import with_profile
from ipuflow.target.amp import Flags

if TYPE_CHECKING:
    from ipuflow.formats.cards.wiring import Wiring
    from ipuflow.program import TileProgram

Stages: TypeAlias = dict[str, list[Artifact]]
Declared: TypeAlias = dict[str, tuple[tuple[int, ...], str]]  # by name, a shape and a dtype

BUILD_STAGES = (
    "assemble",
    "optimize",
    "decide",
    "lower",
    "kernels",
    "place",
    "exchange",
    "resolve",
    "codegen",
    "link",
    "package",
)


@dataclass(frozen=True)
class GraphOptions:
    tiles: int
    replicate_inputs: bool
    profiling: Profiling
    saturates: bool
    is_checked: bool  # against NumPy, states included
    recompute: bool | None = None  # the forward pass of a training step. None is for only if it does not fit otherwise


class Share(NamedTuple):
    """Which part of the user's graph is built."""

    whole: TracedGraph
    cards: int = 1
    card: int | None = 0  # None for all of them together


class GraphBuild:
    wiring: Wiring | None = None  # of a build for several cards

    def __init__(self, traced: TracedGraph, options: GraphOptions, share: Share) -> None:
        _check_pins(traced, options.tiles, share.cards)
        if share.card is not None:
            entries = with_state_entries(traced.computation, options.is_checked, share.whole.computation)
            traced = replace(traced, computation=entries)
        self.traced = traced
        self.tiles = options.tiles
        self.replicate_inputs = options.replicate_inputs
        self.profiling = options.profiling
        self.saturates = options.saturates
        self._share = share

        computation = traced.computation
        self.as_written = Given(computation, "the graph")  # the check reads this, and so covers the passes too
        self._recompute = options.recompute if computation.trains else False
        self.names = names_of(computation)
        self.foldings = foldings(computation)
        self.entries = tuple(computation.entries)
        has_print_nodes = any(node.primitive is PRINT for node in computation.nodes)
        self.prints = has_print_nodes or any(kernel.prints for kernel in traced.kernels)
        has_random_nodes = any(node.has(Trait.RANDOM) for node in computation.nodes)
        self.draws_numbers = has_random_nodes or any(kernel.draws_numbers for kernel in traced.kernels)
        inputs = computation.named_in(DEFAULT_ENTRY, INPUT)
        self.inputs: Declared = {name: (node.shape, node.dtype) for name, node in inputs.items()}
        self.source_lines = {operation: label.source for operation, label in traced.labels.items()}
        self.source_lines |= _kernel_lines(traced.kernels)
        self.kernels = _as_compiled(traced.kernels, self.saturates)

    @property
    def cards(self) -> list[GraphBuild]:
        """The build of each package."""
        return [self]

    @property
    def reference(self) -> Artifact:
        """The graph that NumPy evaluates for the check."""
        return self.as_written

    def sent_parameters(self, parameters: Mapping[str, Artifact]) -> dict[str, Artifact]:
        return prepared(parameters, self.foldings)

    def stages(self, until: str, flags: Flags) -> Stages:
        """Those of the first candidate that gets as far as `until`."""
        device = assemble(_includes(flags))
        optimized = optimize(self.as_written, self.saturates, self.tiles, self._recompute is not False)
        every_strategy = strategies(self.replicate_inputs)
        candidates = [self._candidate(optimized, strategy, device, flags) for strategy in every_strategy]
        if self._recompute is not None:
            return (
                {"assemble": [device]} | _first_accepted(candidates, until, self._complaint) | {"optimize": [optimized]}
            )
        # To recompute is cheaper than to cramp the products, so only a roomy plan is tried without it.
        keeping = optimize(self.as_written, self.saturates, self.tiles, False)
        roomy = [replace(strategy, could_recompute=True) for strategy in every_strategy if strategy.is_roomy]
        first = [self._candidate(keeping, strategy, device, flags) for strategy in roomy]
        return {"assemble": [device]} | _first_accepted(
            first + candidates, until, lambda rejections: self._complaint(rejections[len(first) :])
        )

    def _candidate(self, optimized: Artifact, strategy: Strategy, device: Artifact, flags: Flags) -> Stages:
        decisions = decide(optimized, self.tiles, strategy)
        plan = lower(decisions, self.saturates)
        placement = place(plan, self.profiling)
        rows = exchange(plan, placement)
        programs = resolve(optimized, plan, placement, rows, self.profiling)
        compiled = _compiled(plan, self.kernels, flags)
        stages = {
            "optimize": [optimized],
            "decide": [decisions],
            "lower": [plan],
            "kernels": [compiled],
            "place": [placement],
            "exchange": [rows],
        }
        return stages | _machine_code(
            programs, [device, compiled], placement, flags, self.traced.sources[-1], self.names
        )

    def _complaint(self, rejections: list[OutOfMemory]) -> Error:
        from ipuflow.compiler.decide.batch_size import batch_advice  # a cached run needs none of the compiler
        from ipuflow.passes.cards.partition import cards_needed

        nearest = min(rejections, key=lambda rejection: (rejection.is_estimate, rejection.needed / rejection.available))
        nearest = with_names(nearest, self.names)
        computation = run_passes(self.traced.computation, self.saturates, self.tiles, self._recompute is not False)
        lowered = replace(self.traced, computation=computation)
        advice = batch_advice(lowered.computation, self.tiles)
        whole, cards, card = self._share
        needed = cards_needed(whole, self.tiles, cards + 1)
        what = "graph" if cards == 1 else f"part of the graph on card {card}"
        error = nearest.error(lowered.computation, lowered.sources, self.tiles, advice, needed, what)
        return with_profile(error, nearest, lowered, self.tiles)


def _check_pins(traced: TracedGraph, tiles: int, cards: int) -> None:
    for node, label in zip(traced.computation.nodes, traced.node_labels, strict=True):
        if label.card is not None and label.card >= cards:
            most = max(other.card or 0 for other in traced.labels.values())
            raise GraphError(
                f"{label.source}: {node} is pinned to card {label.card}, and the pipeline has "
                f"{counted(cards, 'card')}, numbered from 0; pin it to an earlier one, or use cards={most + 1}"
            )
        if (least := node.least_tiles) > tiles:
            raise GraphError(
                f"{label.source}: {node} needs {least:,} tiles as it is pinned, and the pipeline has {tiles:,}; "
                f"pin it to fewer, or use tiles={least}"
            )


class ProgramBuild:
    wiring = None

    def __init__(self, program: TileProgram, profiling: Profiling, saturates: bool) -> None:
        self.saturates = saturates
        self.source = program._source
        self.tiles = program._program.tiles
        self.profiling = profiling
        self.program = Given(program._program, "the tile program")
        self.assembly = program._assembly
        self.names: tuple[str, ...] = ()  # its bindings keep theirs
        self.source_lines = _kernel_lines(program._kernels)
        self.kernels = _as_compiled(program._kernels, self.saturates)
        self.entries = (DEFAULT_ENTRY,)
        self.prints = any(kernel.prints for kernel in self.kernels)
        self.draws_numbers = any(kernel.draws_numbers for kernel in self.kernels)
        self.inputs: Declared = {bound.name: (bound.shape, bound.dtype) for bound in program._program.inputs}
        self.parameters: Declared = {bound.name: (bound.shape, bound.dtype) for bound in program._program.parameters}

    @property
    def cards(self) -> list[ProgramBuild]:
        return [self]

    def sent_parameters(self, parameters: Mapping[str, Artifact]) -> dict[str, Artifact]:
        return dict(parameters)

    def stages(self, until: str, flags: Flags) -> Stages:
        device = assemble(_includes(flags, self.assembly))
        programs = resolve_program.resolve(self.program, self.profiling)
        compiled = _compiled(None, self.kernels, flags)
        candidate = _machine_code(programs, [device, compiled], None, flags, self.source, self.names)
        return {"assemble": [device], "kernels": [compiled]} | _first_accepted([candidate], until, self._complaint)

    def _complaint(self, rejections: list[OutOfMemory]) -> Error:
        details = [f"  {consumer.size:>15,}  {consumer.role}" for consumer in rejections[0].consumers]
        fixes = ["give it more with code=range(...)", "make what repeats a Repeat"]
        error = rejections[0].error_at(self.source, "tile program", details, fixes)
        return with_profile(error, rejections[0], None, self.tiles)


def _includes(flags: Flags, assembly: Sequence[str] = ()) -> Artifact:
    if len(assembly) == 1:
        own = {"assembly.S": assembly[0]}
    else:
        own = {f"assembly[{number}].S": text for number, text in enumerate(assembly)}
    return Given(device_files() | for_flags(flags) | own, "the files of device/")


def _kernel_lines(own: Sequence[KernelSource]) -> dict[str, str]:
    return {
        kernel_line_key(source.symbol or source.name, line): place for source in own for line, place in source.places
    }


def _as_compiled(own: Sequence[KernelSource], saturates: bool) -> tuple[KernelSource, ...]:
    """Where a kernel stands in its file is left out, so that moving one rebuilds nothing."""
    return tuple(replace(source, saturates=saturates, places=()) for source in own)


def _compiled(plan: Artifact | None, own: Sequence[KernelSource], flags: Flags) -> Artifact:
    has_assembly = any(source.language == "assembly" for source in own)
    return kernels(plan, own, _includes(flags) if has_assembly else {})


def _machine_code(
    programs: Artifact,
    libraries: list[Artifact],
    placement: Artifact | None,
    flags: Flags,
    source: str,
    names: tuple[str, ...],
) -> Stages:
    objects = codegen(programs)
    linked = link(programs, objects, libraries, placement, Aside(source, "a source line"))
    packaged = package(programs, objects, linked, flags, names)
    return {"resolve": [programs], "codegen": [objects], "link": [linked], "package": [packaged]}


def _first_accepted(
    candidates: Sequence[Stages], until: str, complaint: Callable[[list[OutOfMemory]], Error]
) -> Stages:
    tests = [candidate.get(until, candidate["package"]) for candidate in candidates]
    return {
        name: [
            FirstAccepted(list(zip(tests, alternatives, strict=True)), complaint)
            for alternatives in zip(*(candidate[name] for candidate in candidates), strict=True)
        ]
        for name in candidates[0]
    }
