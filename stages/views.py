"""What each stage of a pipeline's build gives, as artifacts to look at or to save."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable

from ipuflow.cache.artifacts import Artifact
from ipuflow.cache.executor import Executor
from ipuflow.ir.errors import graph_error
from ipuflow.stages.build.builds import GraphBuild, ProgramBuild, Stages
from ipuflow.stages.build.gather import images, objects, programs
from ipuflow.stages.build.named import named
from ipuflow.stages.build.sources import sources


class BuildViews(ABC):
    """The part of `Pipeline` that shows its build."""

    _build: GraphBuild | ProgramBuild

    @abstractmethod
    def _stages(self, until: str) -> Stages: ...

    @property
    def optimized(self) -> Artifact:
        """The graph after the passes. For several cards, this and the other stages give a list, by card."""
        return self._of_graph("optimize", has_names=True)

    @property
    def decisions(self) -> Artifact:
        """The graph's work in groups, and the layout of every tensor between them."""
        return self._of_graph("decide", has_names=True)

    @property
    def plan(self) -> Artifact:
        """The buffers and steps that the graph was lowered to."""
        return self._of_graph("lower", has_names=True)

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
        return self._by_card(map(programs, self._stages("package")["resolve"]))

    @property
    def objects(self) -> Artifact:
        """Each tile's generated code, before linking."""
        return self._by_card(map(objects, self._stages("package")["codegen"]))

    @property
    def images(self) -> Artifact:
        """Each tile's linked code."""
        stages = self._stages("package")
        return self._by_card(map(images, stages["resolve"], stages["link"]))

    @property
    def package(self) -> Artifact:
        """The bytes of the .ipuexe file; or for several cards, of the .ipucards file."""
        packages = list(map(sources, self._stages("package")["package"], self._source_lines))
        if not self._build.wiring:
            return packages[0]
        from ipuflow.stages.cards.gather import card_set

        return card_set(self._build.wiring, packages)

    @property
    def frames(self) -> Artifact:
        """What the bootloader is sent."""
        return self._by_card(self._stages("frames")["frames"])

    @property
    def _source_lines(self) -> list[dict[str, str]]:
        """By card, and then by operation."""
        return [card.source_lines for card in self._build.cards]

    def _program_bytes(self, executor: Executor, stages: Stages) -> bytes:
        """What `package` gives, without storing it once more."""
        from ipuflow.formats.cards.card_set import card_set_bytes
        from ipuflow.formats.package_file import with_sources

        wholes = [pieces.whole for pieces in executor.values(stages["package"])]
        packages = list(map(with_sources, wholes, self._source_lines))
        return card_set_bytes(self._build.wiring, packages) if self._build.wiring else packages[0]

    def _by_card(self, artifacts: Iterable[Artifact]) -> Artifact:
        if not self._build.wiring:
            return next(iter(artifacts))
        from ipuflow.stages.cards.gather import by_card

        return by_card(list(artifacts))

    def _of_graph(self, stage: str, has_names: bool = False) -> Artifact:
        if not isinstance(self._build, GraphBuild):
            raise graph_error(f"a TileProgram has no stage {stage}, since all that it would decide is given")
        artifacts = self._stages("package")[stage]
        names = [card.names for card in self._build.cards]
        return self._by_card(map(named, artifacts, names) if has_names else artifacts)
