"""`Pipeline`: the stages that take one graph from source to a checked run."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ipuflow.arrays import AnyArray
from ipuflow.cache.artifacts import Artifact, FirstAccepted, Given
from ipuflow.cache.executor import Location, executor_for
from ipuflow.callers import user_line
from ipuflow.compiler.misfit import Misfit
from ipuflow.compiler.strategy import Strategy, strategies
from ipuflow.errors import Error
from ipuflow.graph.graph import Graph
from ipuflow.graph.mistakes import mistake
from ipuflow.ops.check import Check
from ipuflow.profile import Profile
from ipuflow.session import check_device
from ipuflow.stages.assemble import assemble, device_files
from ipuflow.stages.check import check
from ipuflow.stages.codegen import codegen
from ipuflow.stages.exchange import exchange
from ipuflow.stages.frames import frames
from ipuflow.stages.gather import gather
from ipuflow.stages.link import link
from ipuflow.stages.load import load
from ipuflow.stages.lower import lower
from ipuflow.stages.package import package
from ipuflow.stages.place import place
from ipuflow.stages.profile import profile, summary
from ipuflow.stages.resolve import resolve
from ipuflow.target import chip
from ipuflow.tensors import DataError, check_names, checked_array

_CANDIDATE_STAGES = ("lower", "place", "exchange", "resolve", "codegen", "link", "package")
STAGES = ("assemble", *_CANDIDATE_STAGES, "frames", "load", "profile", "summary", "check")
_BATCH = 64  # tiles in one task


@dataclass(frozen=True, repr=False)
class Result:
    """What a run gave. `cycles` is simulated."""

    outputs: dict[str, AnyArray]
    profile: Profile
    cycles: int
    tiles_used: int
    host_bytes: int
    check: Check
    stages: list[dict[str, Any]]  # each stage's name, how many of it ran and were cached, and its seconds

    def __repr__(self) -> str:
        return f"<result {list(self.outputs)}: {self.cycles:,} simulated cycles, {self.check}>"


class Pipeline:
    """A graph, as it stands now, with its inputs, compiled for `tiles` tiles.

    The host sends each input once, unless `replicate_inputs` lets it copy them to several tiles to save cycles.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Mapping[str, AnyArray | Artifact] | None = None,
        *,
        tiles: int = chip.TILES,
        replicate_inputs: bool = False,
    ) -> None:
        if not isinstance(graph, Graph):
            raise mistake(f"a Pipeline is made from a Graph, not a {type(graph).__name__}")
        if not _is_whole(tiles) or not 1 <= tiles <= chip.TILES:
            raise mistake(f"tiles must be a whole number from 1 to {chip.TILES}, not {tiles!r}")
        self._source, self._tiles, self._replicate_inputs = user_line(), int(tiles), bool(replicate_inputs)
        self._snapshot = graph._snapshot()
        self._graph = Given(self._snapshot.computation, "the graph")
        self._parameters = {name: _lazy(name, value) for name, value in self._snapshot.parameters.items()}
        self._inputs = None if inputs is None else self._checked(inputs)

    def _checked(self, inputs: Mapping[str, AnyArray | Artifact]) -> dict[str, Artifact]:
        declared = self._snapshot.computation.named("input")
        try:
            if not isinstance(inputs, Mapping):
                raise DataError('inputs must be a dict, such as {"x": array}')
            check_names("input", inputs, declared)
            return {
                name: value._as_array()
                if isinstance(value := inputs[name], Artifact)
                else _lazy(name, np.array(checked_array(f'input "{name}"', value, node.shape, node.dtype)))
                for name, node in declared.items()
            }
        except DataError as error:
            raise DataError(f"{self._source}: {error}") from None

    def run(
        self,
        cache: Location | None = None,
        *,
        team_cache: Location | None = None,
        scheduler: str | None = None,
        device: str = "sim",
        check: bool = True,
    ) -> Result:
        """Build what is not cached, run it, and compare the outputs with NumPy's unless `check` is false."""
        check_device(device)
        executor, stages = executor_for(cache, team_cache, scheduler), self._stages()
        names = ("load", "profile", "summary", *["check"] * check)
        run, timeline, figures, *checks = executor.values([stages[name][0] for name in names])
        verdict = checks[0] if checks else Check(None, reason="the check was switched off")
        return Result(
            run.outputs,
            Profile(timeline, self._snapshot.sources),
            **figures._asdict(),
            check=verdict,
            stages=executor.report(),
        )

    @property
    def plan(self) -> Artifact:
        """The buffers and steps that the graph was lowered to."""
        return self._stages("package")["lower"][0]

    @property
    def placement(self) -> Artifact:
        """Each buffer's address and lifetime."""
        return self._stages("package")["place"][0]

    @property
    def rows(self) -> Artifact:
        """The exchange rows, by step and then by tile."""
        return self._stages("package")["exchange"][0]

    @property
    def objects(self) -> Artifact:
        """Each tile's generated code, before linking."""
        return gather(self._stages("package")["codegen"])

    @property
    def images(self) -> Artifact:
        """Each tile's linked code."""
        return gather(self._stages("package")["link"])

    @property
    def package(self) -> Artifact:
        """The bytes of the .ipuexe file."""
        return self._stages("package")["package"][0]

    @property
    def frames(self) -> Artifact:
        """What the bootloader is sent."""
        return self._stages("frames")["frames"][0]

    def _stages(self, until: str = STAGES[-1]) -> dict[str, list[Artifact]]:
        """The artifacts of each stage up to `until`, of the first candidate that gets that far."""
        kernels = assemble(Given(device_files(), "the files of device/"))
        stages = {"assemble": [kernels]}
        if until == "assemble":
            return stages
        candidates = [self._candidate(strategy, kernels) for strategy in strategies(self._replicate_inputs)]
        deciding = until if until in _CANDIDATE_STAGES else "package"
        tests = [candidate[deciding] for candidate in candidates]
        for name in _CANDIDATE_STAGES:
            alternatives = zip(*(candidate[name] for candidate in candidates), strict=True)
            stages[name] = [
                FirstAccepted(list(zip(tests, each, strict=True)), self._complaint) for each in alternatives
            ]
        stages["frames"] = [frames(stages["package"][0])]
        if STAGES.index(until) >= STAGES.index("load"):
            inputs = self._checked({}) if self._inputs is None else self._inputs
            run = load(stages["package"][0], stages["frames"][0], self._parameters, inputs)
            timeline = profile(self._graph, stages["lower"][0], stages["exchange"][0], run)
            stages |= {"load": [run], "profile": [timeline], "summary": [summary(timeline, run)]}
            stages["check"] = [check(self._graph, self._parameters, inputs, run)]
        return {name: stages[name] for name in STAGES[: STAGES.index(until) + 1]}

    def _candidate(self, strategy: Strategy, kernels: Artifact) -> dict[str, list[Artifact]]:
        plan = lower(self._graph, self._tiles, strategy)
        placement = place(plan)
        rows = exchange(plan, placement)
        batches = [range(self._tiles)[first : first + _BATCH] for first in range(0, self._tiles, _BATCH)]
        programs = [resolve._part(part, plan, placement, rows, tiles) for part, tiles in enumerate(batches)]
        objects = [codegen._part(part, each) for part, each in enumerate(programs)]
        images = [link._part(part, each, kernels, placement) for part, each in enumerate(objects)]
        packaged = package(self._graph, plan, placement, rows, kernels, images)
        return dict(
            zip(_CANDIDATE_STAGES, ([plan], [placement], [rows], programs, objects, images, [packaged]), strict=True)
        )

    def _complaint(self, misfits: list[Misfit]) -> Error:
        nearest = min(misfits, key=lambda misfit: misfit.needed / misfit.available)
        return nearest.error(self._snapshot.computation, self._snapshot.sources, self._tiles)


def _is_whole(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _lazy(name: str, value: Any) -> Artifact:
    return value if isinstance(value, Artifact) else Given(value, f'array "{name}"')
