"""What `ipuflow run` or `ipuflow explain` was asked to do, and which of its flags go together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ipuflow.cli.arguments import UsageError
from ipuflow.cli.kinds import FileKind, kind_of


@dataclass(frozen=True)
class RunRequest:
    """A field for each flag, but for those that choose the device."""

    explains: bool
    file: Path
    inputs: Sequence[str]
    parameters: Sequence[str]
    entry: str | None
    shapes: Sequence[str]
    dtype: str | None
    partials: str | None
    weights: str | None
    activations: str | None
    stop_at: Sequence[str]
    cache: str | None
    team_cache: str | None
    out: Path | None
    settings: Sequence[str]
    until: str | None
    scheduler: str | None
    verify_hits: bool
    seed: int | None
    checkpoints: bool
    tolerance: float | None
    no_check: bool
    graph: Path | None
    as_json: bool

    @cached_property
    def _kind(self) -> FileKind | None:
        return kind_of(self.file)

    @property
    def is_model(self) -> bool:
        """A missing one counts, so that its reader says that it is missing."""
        return self._kind == FileKind.MODEL or (self._kind is None and self.file.suffix.lower() == ".onnx")

    @property
    def is_built(self) -> bool:
        return self._kind in (FileKind.PACKAGE, FileKind.CARD_SET)

    def check(self) -> None:
        """Refuse flags that contradict each other, or that do not apply to this kind of file."""
        if self.graph and not self.explains:
            raise UsageError("--graph draws what a run would do; use it with `ipuflow explain`")
        if self.explains and (self.checkpoints or self.verify_hits):
            raise UsageError("explain forecasts an ordinary run; leave off --checkpoints and --verify-hits")
        if not self.is_model:
            self._refuse_flags_of_models()
        if self.tolerance is not None and not (self.checkpoints and self.tolerance >= 0):
            raise UsageError("--tolerance goes with --checkpoints, and is at least 0")
        if self.checkpoints and (self.out or self.until or self.no_check or self.is_built):
            raise UsageError("--checkpoints only checks a graph; give it no package, --out, --until or --no-check")
        if not self.is_built:
            self._refuse_flags_of_packages()
        elif self.settings or self.until:
            raise UsageError(f"{self.file} is built already, so --set and --until do not apply; leave them off")

    def _refuse_flags_of_models(self) -> None:
        file = self.file
        if self.shapes or self.dtype or self.partials:
            raise UsageError(
                f"{file} has its own shapes and dtypes; --shape, --dtype and --partials are for a .onnx model"
            )
        if self.weights is not None or self.activations is not None:
            raise UsageError(
                f"--weights and --activations are for a .onnx model; for {file}, call ipu.quantize on its graph"
            )
        if self.stop_at:
            raise UsageError(f"--stop-at is for a .onnx model; in {file}, name the outputs with g.output")

    def _refuse_flags_of_packages(self) -> None:
        file = self.file
        if self.entry:
            raise UsageError(f"--entry is for a saved package; in {file}, call session.run from a drive function")
        if self.is_model and self.parameters:
            raise UsageError(f"{file} holds its own weights; leave --parameters off")
        if not self.is_model and (self.inputs or self.parameters):
            raise UsageError(f"{file} names its own arrays; to set one of its options, use --set NAME=VALUE")
