"""`Pipeline`: the stages that take one graph, or one tile program, from source to a checked run."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

import numpy as np

from ipuflow.base.arguments import whole_number
from ipuflow.base.arrays import AnyArray
from ipuflow.base.callers import user_line
from ipuflow.cache.artifacts import Artifact, Aside, Given, Live, array_artifact, can_be_hashed
from ipuflow.cache.executor import Executor, Location, executor_for
from ipuflow.cache.schedulers import Scheduler
from ipuflow.formats.stamps import STATES, Profiling
from ipuflow.graph.graph import Graph
from ipuflow.ir.compare import Check
from ipuflow.ir.errors import graph_error
from ipuflow.ir.nodes import DEFAULT_ENTRY
from ipuflow.ir.primitives.collectives import COLLECTIVES
from ipuflow.ir.primitives.host import INPUT
from ipuflow.ops.arguments import check_choice
from ipuflow.passes.watch import with_state_entry
from ipuflow.profile import Profile
from ipuflow.program import TileProgram
from ipuflow.session import devices
from ipuflow.session.narrowing import narrowed
from ipuflow.stages.build.builds import BUILD_STAGES, Declared, GraphBuild, ProgramBuild, Stages
from ipuflow.stages.build.frames import frames
from ipuflow.stages.build.gather import images, objects, programs
from ipuflow.stages.build.named import named
from ipuflow.stages.build.sources import sources
from ipuflow.stages.run import early_check, own_check
from ipuflow.stages.run.check import check
from ipuflow.stages.run.load import load
from ipuflow.stages.run.prepare import prepared
from ipuflow.stages.run.profile import profile, summary
from ipuflow.stages.run.recording import run_profile
from ipuflow.target import chip
from ipuflow.target.dtypes import DataError, check_names, checked_array

if TYPE_CHECKING:
    from ipuflow.session.loaded import Session

STAGES = (*BUILD_STAGES, "frames", "load", "profile", "summary", "check")

Arrays: TypeAlias = Mapping[str, AnyArray | Artifact]


@dataclass(frozen=True, repr=False)
class Result:
    """What a run gave."""

    outputs: dict[str, AnyArray]
    profile: Profile
    cycles: int | None  # of all its calls; None if profiling is off
    tiles_used: int
    host_bytes: int
    check: Check
    stages: list[dict[str, Any]]  # each stage's name, how many of it ran and were cached, and its seconds
    simulated: bool

    def __repr__(self) -> str:
        cycles = "" if self.cycles is None else f"{self.cycles:,} {'simulated ' * self.simulated}cycles, "
        return f"<result {list(self.outputs)}: {cycles}{self.check}>"


class Pipeline:
    """A graph, as it stands now, with its inputs, compiled for `tiles` tiles; or a tile program, with its `parameters`.

    The host sends each input once, unless `replicate_inputs` lets it copy them to several tiles to save cycles.
    `profiling` is "steps", "overall" or "off". With `overflow="saturate"`, a float16 result that is too large is
    clamped and an integer wraps, where either would raise an error.

    `check(outputs)` replaces the comparison with NumPy. It fails by an assertion or by returning False.
    `drive(session)` makes the calls itself, and what it returns becomes the outputs. Such a run is never cached.
    """

    def __init__(
        self,
        graph: Graph | TileProgram,
        inputs: Arrays | None = None,
        *,
        tiles: int | None = None,
        replicate_inputs: bool = False,
        profiling: Profiling = "steps",
        overflow: Literal["raise", "saturate"] = "raise",
        check: Callable[..., Any] | None = None,
        drive: Callable[[Session], Any] | None = None,
        parameters: Arrays | None = None,
    ) -> None:

        self._source = user_line()
        self._check = check
        self._drive = drive
        if profiling not in get_args(Profiling):
            raise graph_error(f'profiling must be "steps", "overall" or "off", not {profiling!r}')
        check_choice("Pipeline", "overflow", overflow, "raise", "saturate")
        self._overflow = overflow
        for name, function in (("check", check), ("drive", drive)):
            if function is not None and not callable(function):
                raise graph_error(f"{name} must be a function, not {function!r:.40}")
        if drive and inputs is not None:
            raise graph_error("the drive function makes the calls, so give the inputs to its session.run instead")

        self._build: GraphBuild | ProgramBuild
        self._accepted_dtypes: dict[str, str] = {}
        if isinstance(graph, TileProgram):
            if tiles not in (None, graph._program.tiles) or replicate_inputs:
                raise graph_error("a TileProgram has its own tiles and bindings; leave out tiles and replicate_inputs")
            self._build = ProgramBuild(graph, profiling)
            self._parameters = self._checked("parameter", parameters or {}, self._build.parameters)
        elif isinstance(graph, Graph):
            if parameters is not None:
                raise graph_error("a graph has the values of its parameters already; leave out parameters")
            traced = graph.traced()
            if any(node.primitive in COLLECTIVES for node in traced.computation.nodes):
                from ipuflow.passes.cards.collectives import without_collectives

                traced = without_collectives(traced)
            can_run = inputs is not None or not traced.computation.named_in(DEFAULT_ENTRY, INPUT)
            if can_run and not check and not drive:  # so it is compared with NumPy, states included
                traced = replace(traced, computation=with_state_entry(traced.computation, STATES))
            self._build = GraphBuild(
                traced, _checked_tiles(tiles), bool(replicate_inputs), profiling, overflow == "saturate"
            )
            declared = self._build.traced.computation.named(INPUT)
            self._accepted_dtypes = {name: node.options.accepts for name, node in declared.items()}
            self._parameters = {
                name: array_artifact(name, value) for name, value in self._build.traced.parameters.items()
            }
        else:
            raise graph_error(f"a Pipeline is made from a Graph or a TileProgram, not a {type(graph).__name__}")
        self._sent_parameters = prepared(self._parameters, self._build.foldings)
        self._inputs = None if inputs is None else self._checked_inputs(inputs)

    def _checked_inputs(self, inputs: Arrays) -> dict[str, Artifact]:
        if DEFAULT_ENTRY not in self._build.entries:
            fix = f'give Pipeline a drive function that calls session.run(inputs, entry="{self._build.entries[0]}")'
            raise DataError(f"{self._source}: all the graph's entry points have names; {fix}")
        return self._checked("input", inputs, self._build.inputs)

    def _checked(self, kind: str, given: Arrays, declared: Declared) -> dict[str, Artifact]:
        try:
            if not isinstance(given, Mapping):
                raise DataError(f'{kind}s must be a dict, such as {{"x": array}}')
            check_names(kind, given, declared)
            return {name: self._artifact(f'{kind} "{name}"', name, given[name], *declared[name]) for name in declared}
        except DataError as error:
            raise DataError(f"{self._source}: {error}") from None

    def _artifact(self, what: str, name: str, value: object, shape: tuple[int, ...], dtype: str) -> Artifact:
        if isinstance(value, Artifact):
            return value._as_array()
        value = narrowed(what, value, self._accepted_dtypes.get(name), dtype)
        return array_artifact(name, np.array(checked_array(what, value, shape, dtype)))

    def run(
        self,
        cache: Location | None = None,
        *,
        team_cache: Location | None = None,
        scheduler: Scheduler | None = None,
        verify_hits: bool = False,
        device: devices.Place = None,
        sdk: devices.Place = None,
        bootloader: devices.Place = None,
        config: devices.Place = None,
        timeout: float | None = None,
        check: bool = True,
        seed: int = 0,
    ) -> Result:
        """Build what is not cached, run it, and check the outputs unless `check` is false.

        `seed` is that of the tiles' random numbers. A run is cached, so it gives the same ones until that changes.
        `timeout` is as for `Session.run`.
        """
        if isinstance(cache, Mapping):
            raise graph_error("run takes no inputs; give them as Pipeline(g, inputs=...)")
        if callable(check):
            raise graph_error("here check is True or False; give your function as Pipeline(g, check=...)")
        with devices.using(devices.chosen(device, sdk, bootloader, config, timeout)):
            stages = self._stages(seed=seed)
        executor = executor_for(cache, team_cache, scheduler, verify_hits)
        names = ["load", "profile", "summary", "check"] if check else ["load", "profile", "summary"]
        run, _, figures, *checks = executor.values([stages[name][0] for name in names])
        return Result(
            run.outputs,
            self._profile(executor, stages),
            **figures._asdict(),
            check=checks[0] if checks else Check(None, reason="the check was switched off"),
            stages=executor.report(),
            simulated=run.simulated,
        )

    def load(
        self,
        cache: Location | None = None,
        *,
        team_cache: Location | None = None,
        scheduler: Scheduler | None = None,
        verify_hits: bool = False,
        device: devices.Place = None,
        sdk: devices.Place = None,
        bootloader: devices.Place = None,
        config: devices.Place = None,
        timeout: float | None = None,
        seed: int | None = None,
    ) -> Session:
        """Build what is not cached, boot a device, send it the parameters, and return the session.

        `seed` fixes the tiles' random numbers. Without it, each load draws other ones.
        """
        from ipuflow.formats.package_file import parse_package, with_sources
        from ipuflow.session.loaded import Session

        if seed is not None:
            devices.checked_seed(seed)
        target = devices.chosen(device, sdk, bootloader, config, timeout)
        with devices.using(target):
            stages = self._stages("frames")
        wanted = [stages["package"][0], stages["frames"][0], *self._sent_parameters.values()]
        package, boot_frames, *arrays = executor_for(cache, team_cache, scheduler, verify_hits).values(wanted)
        parameters = dict(zip(self._sent_parameters, arrays, strict=True))
        parsed = parse_package(with_sources(package.whole, self._source_lines))
        return Session(parsed, parameters, target, boot_frames.batches, seed)

    def checkpoints(self, cache: Location | None = None, *, tolerance: float | None = None) -> Check:
        """Check every operator's result, and name the first outside its bound, or off by `tolerance` of its RMS."""
        from ipuflow.stages.run.checkpoints import first_mismatch

        build = self._build
        if not isinstance(build, GraphBuild) or self._drive:
            raise graph_error("checkpoints need a graph and its inputs; give Pipeline those, and no drive function")
        if tolerance is not None and not (isinstance(tolerance, numbers.Real) and tolerance >= 0):
            raise graph_error(f"tolerance must be a number of at least 0, not {tolerance!r}")
        inputs = self._checked_inputs({}) if self._inputs is None else self._inputs
        given = self._parameters | inputs
        arrays = dict(zip(given, executor_for(cache, None, None).values(list(given.values())), strict=True))

        def run(graph: Graph, check: bool = False) -> Result:
            pipeline = Pipeline(
                graph, inputs, tiles=build.tiles, replicate_inputs=build.replicate_inputs, overflow=self._overflow
            )
            return pipeline.run(cache, check=check)

        verdict = first_mismatch(build.traced, arrays, lambda graph: run(graph).outputs, tolerance, build.saturates)
        if verdict.passed is False or tolerance is not None:
            return verdict
        # A fault may show only where operators are fused, or only in an early pass of a loop.
        whole = run(Graph.from_traced(build.traced), check=True).check
        return whole if whole.passed is False else verdict

    @property
    def optimized(self) -> Artifact:
        """The graph after the passes."""
        return self._named(self._of_graph("optimize"))

    @property
    def decisions(self) -> Artifact:
        """The graph's work in groups, and the layout of every tensor between them."""
        return self._named(self._of_graph("decide"))

    @property
    def plan(self) -> Artifact:
        """The buffers and steps that the graph was lowered to."""
        return self._named(self._of_graph("lower"))

    @property
    def placement(self) -> Artifact:
        """Each buffer's address and lifetime."""
        return self._of_graph("place")

    @property
    def rows(self) -> Artifact:
        """The exchange rows, by step and then by tile."""
        return self._of_graph("exchange")

    @property
    def programs(self) -> Artifact:
        """Each tile's program, with every address resolved."""
        return programs(self._stages("package")["resolve"][0])

    @property
    def objects(self) -> Artifact:
        """Each tile's generated code, before linking."""
        return objects(self._stages("package")["codegen"][0])

    @property
    def images(self) -> Artifact:
        """Each tile's linked code."""
        stages = self._stages("package")
        return images(stages["resolve"][0], stages["link"][0])

    @property
    def package(self) -> Artifact:
        """The bytes of the .ipuexe file."""
        return sources(self._stages("package")["package"][0], self._source_lines)

    @property
    def _source_lines(self) -> dict[str, str]:
        """By operation."""
        if not isinstance(self._build, GraphBuild):
            return {}
        return {operation: label.source for operation, label in self._build.traced.labels.items()}

    @property
    def frames(self) -> Artifact:
        """What the bootloader is sent."""
        return self._stages("frames")["frames"][0]

    def _profile(self, executor: Executor, stages: Stages) -> Profile:
        return run_profile(executor, stages, self._build.traced if isinstance(self._build, GraphBuild) else None)

    def _named(self, artifact: Artifact) -> Artifact:
        return named(artifact, self._build.names)

    def _of_graph(self, stage: str) -> Artifact:
        if not isinstance(self._build, GraphBuild):
            raise graph_error(f"a TileProgram has no stage {stage}, since all that it would decide is given")
        return self._stages("package")[stage][0]

    def _stages(self, until: str = STAGES[-1], seed: int = 0) -> Stages:
        """The artifacts of each stage up to `until`, for the current device."""
        device = devices.current()
        stages = self._build.stages(until, device.amp_flags)
        stages["frames"] = [frames(stages["package"][0])]
        if STAGES.index(until) >= STAGES.index("load"):
            stages |= self._run_stages(stages, device, devices.checked_seed(seed))
        return {name: stages[name] for name in STAGES[: STAGES.index(until) + 1] if name in stages}

    def _run_stages(self, built: Stages, device: devices.Device, seed: int) -> Stages:
        inputs = {} if self._drive else self._checked_inputs({}) if self._inputs is None else self._inputs
        is_live = self._drive or self._build.prints or device.name != devices.SIMULATOR
        drive = Live(self._drive, "drive") if is_live else None
        lines = Aside(self._source_lines, "the source lines")
        run = load(built["package"][0], built["frames"][0], self._sent_parameters, inputs, device, lines, seed, drive)
        timeline = profile(built.get("lower", [None])[0], built["resolve"][0], run)
        return {"load": [run], "profile": [timeline], "summary": [summary(run)], "check": [self._verdict(run, inputs)]}

    def _verdict(self, run: Artifact, inputs: dict[str, Artifact]) -> Artifact:
        if self._check:
            arrays = {"inputs": inputs, "parameters": self._parameters}
            wanted = {name: arrays[name] for name in _argument_names(self._check)[1:] if name in arrays}
            is_cacheable = not self._drive and can_be_hashed(self._check)
            return own_check.check(self._check if is_cacheable else Live(self._check, "check"), run, wanted)
        if isinstance(self._build, GraphBuild) and not self._drive:
            references = self._build.traced.references
            given = references if can_be_hashed(references) else Live(references, "references")
            data = self._build.as_written, self._parameters, inputs
            is_early = not references and early_check.is_worthwhile(self._build.traced.computation)
            known = early_check.check(*data, self._build.saturates) if is_early else ()
            return check(*data, run, given, self._build.saturates, known)
        what = "a driven run" if self._drive else "a tile program"
        return Given(Check(None, reason=f"NumPy has no reference for {what}; give Pipeline a check function"), "check")


def _checked_tiles(tiles: object) -> int:
    if tiles is None:
        return chip.TILES
    return whole_number("tiles", tiles, range(1, chip.TILES + 1), error=graph_error)


def _argument_names(function: Callable[..., Any]) -> list[str]:
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:
        return []
