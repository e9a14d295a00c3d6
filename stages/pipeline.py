"""`Pipeline`: the stages that take one graph, or one tile program, from source to a checked run."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, get_args

from ipuflow.base.arguments import whole_number
from ipuflow.base.arrays import AnyArray
from ipuflow.base.callers import user_file, user_line
from ipuflow.cache.artifacts import Artifact, Aside, Live, array_artifact
from ipuflow.cache.executor import Executor, Location, executor_for
from ipuflow.cache.schedulers import cluster_address
from ipuflow.formats.cards.wiring import MOST_CARDS
from ipuflow.formats.stamps import Profiling
from ipuflow.graph.graph import Graph
from ipuflow.ir.compare import Check
from ipuflow.ir.errors import graph_error
from ipuflow.ir.nodes import DEFAULT_ENTRY
from ipuflow.ir.primitives.collectives import COLLECTIVES
from ipuflow.ir.primitives.host import INPUT
from ipuflow.ir.traced import TracedGraph
from ipuflow.ops.arguments import check_choice
from ipuflow.profile import Profile
from ipuflow.program import TileProgram
from ipuflow.session import devices
from ipuflow.stages.arrays import Arrays, checked_artifacts
from ipuflow.stages.build.builds import BUILD_STAGES, GraphBuild, GraphOptions, ProgramBuild, Share, Stages
from ipuflow.stages.build.frames import frames
from ipuflow.stages.resources import Resources
from ipuflow.stages.run import verdicts
from ipuflow.stages.run.load import booted, load
from ipuflow.stages.run.profile import profile, summary
from ipuflow.stages.run.recording import Subject, fingerprint_if_new, run_profile
from ipuflow.stages.views import BuildViews
from ipuflow.target import chip
from ipuflow.target.dtypes import DataError

if TYPE_CHECKING:
    import pandas as pd

    from ipuflow.session.calling import BaseSession
    from ipuflow.session.cards.session import CardsSession
    from ipuflow.session.loaded import Session
    from ipuflow.stages.run.history import History

STAGES = (*BUILD_STAGES, "frames", "load", "profile", "summary", "check")


@dataclass(frozen=True, repr=False)
class Result:
    """What `Pipeline.run` gives.

    Attributes:
        outputs: The graph's outputs, by name.
        profile: Where the cycles and the memory went.
        cycles: Those of all its calls, or None if profiling is off.
        tiles_used: How many tiles run a kernel.
        host_bytes: What the host sent, with copies and padding.
        check: The comparison with NumPy, or the verdict of your own check.
        stages: For each stage, its `name`, how many of it `ran` and were `cached`, and its `seconds`.
        simulated: Whether a simulator counted the cycles.
        modelled_seconds: Of several cards, with the transfers through the host. It is not measured.
    """

    outputs: dict[str, AnyArray]
    profile: Profile
    cycles: int | None
    tiles_used: int
    host_bytes: int
    check: Check
    stages: list[dict[str, Any]]
    simulated: bool
    modelled_seconds: float | None = None

    def __repr__(self) -> str:
        unit = "simulated cycles" if self.simulated else "cycles"
        cycles = "" if self.cycles is None else f"{self.cycles:,} {unit}, "
        return f"<result {list(self.outputs)}: {cycles}{self.check}>"


class Pipeline(BuildViews):
    """A graph, as it stands now, with its inputs, compiled for `tiles` tiles; or a tile program, with its `parameters`.

    The host sends each input once, unless `replicate_inputs` lets it copy them to several tiles to save cycles.
    `profiling` is "steps", "overall" or "off". With `overflow="saturate"`, a float16 result that is too large is
    clamped and an integer wraps, where either would raise an error.

    A training step that does not fit keeps only some of its activations, and computes the others again. `recompute` is
    True or False for always or never.

    With `cards=N` the graph is cut between layers over N cards of `tiles` tiles each. With `replicas=R` there are R
    copies of it, each with cards of its own, and inputs and outputs have a first axis of R.

    `check(outputs)` replaces the comparison with NumPy. It fails by an assertion or by returning False.
    `drive(session)` makes the calls itself, and what it returns becomes the outputs. Such a run is never cached.
    """

    def __init__(
        self,
        graph: Graph | TileProgram,
        inputs: Arrays | None = None,
        *,
        tiles: int | None = None,
        cards: int = 1,
        replicas: int | None = None,
        replicate_inputs: bool = False,
        profiling: Profiling = "steps",
        overflow: Literal["raise", "saturate"] = "raise",
        recompute: bool | None = None,
        check: Callable[..., Any] | None = None,
        drive: Callable[[Any], Any] | None = None,
        parameters: Arrays | None = None,
    ) -> None:
        self._source = user_line()
        self._check = check
        self._drive = drive
        self._overflow = overflow
        _check_choices(profiling, overflow, recompute)
        _check_functions(check, drive, inputs)

        self._accepted_dtypes: dict[str, str] = {}
        cards, replicas = _checked_cards(cards, replicas)
        if isinstance(graph, TileProgram):
            if tiles not in (None, graph._program.tiles) or replicate_inputs:
                raise graph_error("a TileProgram has its own tiles and bindings; leave out tiles and replicate_inputs")
            if cards > 1 or replicas:
                raise graph_error("a TileProgram is for one card; leave out cards and replicas")
            self._build = ProgramBuild(graph, profiling, overflow == "saturate")
            self._parameters = checked_artifacts(
                self._source, "parameter", parameters or {}, self._build.parameters, {}
            )
        elif isinstance(graph, Graph):
            if parameters is not None:
                raise graph_error("a graph has the values of its parameters already; leave out parameters")
            traced = graph.traced(replicas or 1)
            can_run = inputs is not None or not traced.computation.named_in(DEFAULT_ENTRY, INPUT)
            is_compared = can_run and not check and not drive
            options = GraphOptions(
                _checked_tiles(tiles), bool(replicate_inputs), profiling, overflow == "saturate", is_compared, recompute
            )
            self._build = _graph_build(traced, options, cards, replicas)
            declared = traced.computation.named(INPUT)
            self._accepted_dtypes = {name: node.options.accepts for name, node in declared.items()}
            self._parameters = {name: array_artifact(name, value) for name, value in traced.parameters.items()}
        else:
            raise graph_error(f"a Pipeline is made from a Graph or a TileProgram, not a {type(graph).__name__}")
        self._sent_parameters = self._build.sent_parameters(self._parameters)
        self._inputs = None if inputs is None else self._checked_inputs(inputs)
        self._subject = Subject(user_file(), ", ".join(sorted(self._accepted_dtypes or self._build.inputs)))
        self._keeps_history = True

    def _checked_inputs(self, inputs: Arrays) -> dict[str, Artifact]:
        if DEFAULT_ENTRY not in self._build.entries:
            fix = f'give Pipeline a drive function that calls session.run(inputs, entry="{self._build.entries[0]}")'
            raise DataError(f"{self._source}: all the graph's entry points have names; {fix}")
        return checked_artifacts(self._source, "input", inputs, self._build.inputs, self._accepted_dtypes)

    def _given_inputs(self) -> dict[str, Artifact]:
        """A pipeline that was given none can be built, and can be run only if it needs none."""
        return self._checked_inputs({}) if self._inputs is None else self._inputs

    def run(self, cache: Location | None = None, *, check: bool = True, seed: int = 0, **resources: Any) -> Result:
        """Build what is not cached, run it, and check the outputs unless `check` is false.

        `seed` is that of the tiles' random numbers. A run is cached, so it gives the same ones until that changes.
        The other keywords, such as `scheduler` and `device`, are those of `Resources`.
        """
        where = Resources.of("run", cache, resources)
        if callable(check):
            raise graph_error("here check is True or False; give your function as Pipeline(g, check=...)")
        with devices.using(where.target()):
            executor = where.executor()
            stages = self._stages(seed=seed, cluster=cluster_address(executor.scheduler))
        verdicts = stages["check"] if check else []
        run, *rest = executor.values([*stages["load"], *stages["profile"], *stages["summary"], *verdicts])
        figures, *checks = rest[len(stages["profile"]) :]
        if self._keeps_history:
            self._add_to_history(executor, self._subject, stages)
        return Result(
            run.outputs,
            self._profile(executor, stages),
            **figures._asdict(),
            check=checks[0] if checks else Check(None, reason="the check was switched off"),
            stages=executor.report(),
            simulated=run.simulated,
        )

    def history(self, cache: Location | None = None) -> pd.DataFrame:
        """The cycles and the memory of this pipeline's runs in `cache`, with a row for each, oldest first.

        Runs of any pipeline that was made in the same file, and whose inputs have the same names, count as its own.
        """
        from ipuflow.stages.run.history import History

        return History.of(executor_for(cache).catalogue.stores[0], self._subject).frame()

    def load(
        self, cache: Location | None = None, *, seed: int | None = None, **resources: Any
    ) -> Session | CardsSession:
        """Build what is not cached, boot the devices, send them the parameters, and return the session.

        `seed` fixes the tiles' random numbers. Without it, each load draws other ones.
        The other keywords, such as `scheduler` and `device`, are those of `Resources`.
        """
        where = Resources.of("load", cache, resources)
        if seed is not None:
            devices.checked_seed(seed)
        target = where.target()
        target.cards(self._devices)  # too few are refused before anything is built
        with devices.using(target):
            stages = self._stages("frames")
        executor = where.executor()
        groups = stages["package"], stages["frames"], list(self._sent_parameters.values())
        executor.resolve([artifact for group in groups for artifact in group])
        packages, boot_frames, arrays = (executor.values(group, writable=False) for group in groups)
        parameters = dict(zip(self._sent_parameters, arrays, strict=True))
        wiring = self._build.wiring
        session = booted(
            packages, boot_frames, wiring, parameters, target, self._source_lines, seed, executor.scheduler
        )
        self._list_parameters(session)
        return session

    def _list_parameters(self, session: BaseSession) -> None:
        """A session is sent prepared parameters, and `session.parameters()` is to give the user's."""
        if isinstance(self._build, GraphBuild):
            session._listing = self._build.traced.listed_parameters()

    def _driven(self, session: BaseSession) -> Any:
        assert self._drive
        self._list_parameters(session)
        return self._drive(session)

    def checkpoints(self, cache: Location | None = None, *, tolerance: float | None = None) -> Check:
        """Check every operator's result, and name the first outside its bound, or off by `tolerance` of its RMS."""
        from ipuflow.stages.run.checkpoints import first_mismatch

        build = self._build
        if not isinstance(build, GraphBuild) or self._drive:
            raise graph_error("checkpoints need a graph and its inputs; give Pipeline those, and no drive function")
        if build.wiring and build.wiring.replicas:
            raise graph_error("checkpoints follow one replica; leave out replicas, and give the inputs of one")
        if tolerance is not None and not (isinstance(tolerance, numbers.Real) and tolerance >= 0):
            raise graph_error(f"tolerance must be a number of at least 0, not {tolerance!r}")
        inputs = self._given_inputs()
        given = self._parameters | inputs
        arrays = dict(zip(given, executor_for(cache, None, None).values(list(given.values())), strict=True))

        def run(graph: Graph, check: bool = False) -> Result:
            pipeline = Pipeline(
                graph,
                inputs,
                tiles=build.tiles,
                cards=len(build.cards),
                replicate_inputs=build.replicate_inputs,
                overflow=self._overflow,
            )
            pipeline._keeps_history = False
            return pipeline.run(cache, check=check)

        verdict = first_mismatch(build.traced, arrays, lambda graph: run(graph).outputs, tolerance, build.saturates)
        if verdict.passed is False or tolerance is not None:
            return verdict
        # A fault may show only where operators are fused, or only in an early pass of a loop.
        whole = run(Graph.from_traced(build.traced), check=True).check
        return whole if whole.passed is False else verdict

    @property
    def _devices(self) -> int:
        return self._build.wiring.devices if self._build.wiring else 1

    @property
    def _graphs(self) -> list[TracedGraph | None]:
        """By card. A tile program has no graph."""
        return [card.traced if isinstance(card, GraphBuild) else None for card in self._build.cards]

    def _add_to_history(self, executor: Executor, subject: Subject, stages: Stages) -> History | None:
        """Add the run that the executor has just looked at, unless it is the same as the last."""
        if not (fingerprint := fingerprint_if_new(executor, subject, stages)):
            return None
        from ipuflow.stages.run.history import add_run

        return add_run(executor, subject, fingerprint, stages, self._graphs)

    def _profile(self, executor: Executor, stages: Stages) -> Profile:
        if not self._build.wiring:
            return run_profile(executor, stages, self._graphs[0])
        from ipuflow.stages.cards.profiles import cards_profile

        return cards_profile(executor, stages, self._graphs)

    def _stages(self, until: str = STAGES[-1], seed: int = 0, cluster: str | None = None) -> Stages:
        """The artifacts of each stage up to `until`, for the current device. `cluster` is a scheduler's address."""
        device = devices.current()
        stages = self._build.stages(until, device.amp_flags)
        stages["frames"] = list(map(frames, stages["package"]))
        if STAGES.index(until) >= STAGES.index("load"):
            stages |= self._run_stages(stages, device, devices.checked_seed(seed), cluster)
        return {name: stages[name] for name in STAGES[: STAGES.index(until) + 1] if name in stages}

    def _run_stages(self, built: Stages, device: devices.Device, seed: int, cluster: str | None) -> Stages:
        wiring = self._build.wiring
        device.cards(self._devices)
        inputs = {} if self._drive else self._given_inputs()
        is_live = self._drive or self._build.prints or device.name != devices.SIMULATOR
        drive = Live(self._driven if self._drive else None, "drive") if is_live else None
        lines = Aside(self._source_lines, "the source lines")
        program = built["package"], built["frames"], wiring
        run = load(*program, self._sent_parameters, inputs, device, lines, seed, drive, Aside(cluster, "the cluster"))
        if wiring:
            from ipuflow.stages.cards.profiles import card_timelines

            timelines = card_timelines(built, run, wiring)
        else:
            timelines = [profile(built.get("lower", [None])[0], built["resolve"][0], run)]
        return {"load": [run], "profile": timelines, "summary": [summary(run)], "check": [self._verdict(run, inputs)]}

    def _verdict(self, run: Artifact, inputs: dict[str, Artifact]) -> Artifact:
        build = self._build
        arrays = {"inputs": inputs, "parameters": self._parameters}
        if self._check:
            return verdicts.by_function(self._check, run, arrays, is_driven=bool(self._drive))
        if isinstance(build, GraphBuild) and not self._drive:
            return verdicts.against_numpy(build.traced, build.reference, run, arrays, build.saturates)
        return verdicts.unchecked("a driven run" if self._drive else "a tile program")


def _graph_build(traced: TracedGraph, options: GraphOptions, cards: int, replicas: int | None) -> GraphBuild:
    if replicas in (None, 1) and any(node.primitive in COLLECTIVES for node in traced.computation.nodes):
        from ipuflow.passes.cards.collectives import without_collectives

        traced = without_collectives(traced)
    if cards == 1 and replicas is None:
        return GraphBuild(traced, options, Share(traced))
    from ipuflow.stages.cards.build import CardsBuild

    return CardsBuild(traced, options, cards, replicas)


def _check_choices(profiling: object, overflow: str, recompute: object) -> None:
    if profiling not in get_args(Profiling):
        raise graph_error(f'profiling must be "steps", "overall" or "off", not {profiling!r}')
    check_choice("Pipeline", "overflow", overflow, "raise", "saturate")
    if not isinstance(recompute, bool | None):
        raise graph_error(f"recompute must be True, False or None, not {recompute!r:.40}")


def _check_functions(check: object, drive: object, inputs: Arrays | None) -> None:
    for name, function in (("check", check), ("drive", drive)):
        if function is not None and not callable(function):
            raise graph_error(f"{name} must be a function, not {function!r:.40}")
    if drive and inputs is not None:
        raise graph_error("the drive function makes the calls, so give the inputs to its session.run instead")


def _checked_tiles(tiles: object) -> int:
    if tiles is None:
        return chip.TILES
    return whole_number("tiles", tiles, range(1, chip.TILES + 1), error=graph_error)


def _checked_cards(cards: object, replicas: object) -> tuple[int, int | None]:
    allowed = range(1, MOST_CARDS + 1)
    cards = 1 if cards is None else whole_number("cards", cards, allowed, error=graph_error)
    if replicas is None:
        return cards, None
    replicas = whole_number("replicas", replicas, allowed, error=graph_error)
    if cards * replicas > MOST_CARDS:
        raise graph_error(f"{replicas} replicas of {cards} cards are over {MOST_CARDS} cards in all; use fewer")
    return cards, replicas
