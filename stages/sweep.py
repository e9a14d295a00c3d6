"""`Sweep`: a pipeline for each combination of some options, and what they all gave as dataframes."""

import itertools
import math
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ipuflow.base.arguments import path_of
from ipuflow.cache.executor import Location, executor_for, using
from ipuflow.cache.schedulers import Scheduler
from ipuflow.compiler.memory.out_of_memory import DoesNotFitError
from ipuflow.ir.errors import graph_error
from ipuflow.profile import Profile
from ipuflow.stages.pipeline import Pipeline

if TYPE_CHECKING:
    import pandas as pd

_Point: TypeAlias = tuple[Mapping[str, Any], Mapping[str, Any], Profile]  # options, figures and profile

MAX_POINTS = 10_000
_TABLES = ("results", "operations", "steps", "exchanges", "memory", "loops")
_COUNTS = dict.fromkeys(("cycles", "tiles_used", "host_bytes"), "Int64")  # these types can hold a missing value
_VERDICT = {"passed": "boolean", "max_error": "float64"}


class Sweep(dict[str, Pipeline]):
    """Calls `build` with each combination of the options' values. It is a dict, so a file's `pipeline` can be one."""

    def __init__(self, build: Callable[..., Pipeline], /, **options: Iterable[Any]) -> None:
        if not callable(build) or not options:
            raise graph_error(
                "a Sweep takes a function that makes a Pipeline, and lists: Sweep(build, tiles=[64, 128])"
            )
        axes = {name: _values(name, values) for name, values in options.items()}
        if (count := math.prod(map(len, axes.values()))) > MAX_POINTS:
            raise graph_error(f"this sweep has {count:,} points, and the limit is {MAX_POINTS:,}; list fewer values")
        self._options: dict[str, dict[str, Any]] = {}
        for values in itertools.product(*axes.values()):
            point = dict(zip(axes, values, strict=True))
            key = ",".join(f"{name}={value}" for name, value in point.items())
            if key in self:
                raise graph_error(f"the sweep has {key} twice; list values that print differently")
            self[key], self._options[key] = build(**point), point
            if not isinstance(self[key], Pipeline):
                raise graph_error(
                    f"for {key} the function gave a {type(self[key]).__name__}; make it return a Pipeline"
                )
            self[key]._subject = self[key]._subject._replace(name=key)

    def run(
        self,
        cache: Location | None = None,
        *,
        team_cache: Location | None = None,
        scheduler: Scheduler | None = None,
        verify_hits: bool = False,
        **how: Any,
    ) -> "SweepResult":
        """Run each, with the keywords of `Pipeline.run`. One that does not fit is recorded, and the rest go on."""
        points: list[_Point] = []
        with using(executor_for(cache, team_cache, scheduler, verify_hits)):
            for key, pipeline in self.items():
                options = self._options.get(key, {})
                try:
                    result = pipeline.run(**how)
                except DoesNotFitError as error:
                    points.append((options, {"fits": False}, error.profile))
                else:
                    points.append((options, figures_of(vars(result), asdict(result.check)), result.profile))
        return SweepResult(points)


def figures_of(result: Mapping[str, Any], check: Mapping[str, Any]) -> dict[str, Any]:
    return {"fits": True, **{name: result[name] for name in _COUNTS}, **{name: check[name] for name in _VERDICT}}


def _values(name: str, values: Any) -> list[Any]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise graph_error(f"a sweep's option takes a list of values; write {name}=[{values!r}]")
    if not (listed := list(itertools.islice(values, MAX_POINTS + 1))):
        raise graph_error(f"the sweep's option {name} has no values; give it at least one")
    return listed


class SweepResult:
    """Each dataframe has the rows of all the points, with a column for each option in front."""

    def __init__(self, points: Sequence[_Point]) -> None:
        self._points = points

    @cached_property
    def results(self) -> "pd.DataFrame":
        """A row for each point: its result's figures, and its profile's totals."""
        import pandas as pd

        types = {"fits": "bool", **_COUNTS, **_VERDICT}
        rows = [{**dict.fromkeys(types), **figures, **profile._totals()} for _, figures, profile in self._points]
        frame = pd.DataFrame(rows).astype(types | {"simulated": "boolean"})
        return self._keyed(frame, [1] * len(frame))

    @cached_property
    def operations(self) -> "pd.DataFrame":
        return self._stacked("operations")

    @cached_property
    def steps(self) -> "pd.DataFrame":
        return self._stacked("steps")

    @cached_property
    def exchanges(self) -> "pd.DataFrame":
        return self._stacked("exchanges")

    @cached_property
    def memory(self) -> "pd.DataFrame":
        return self._stacked("memory")

    @cached_property
    def loops(self) -> "pd.DataFrame":
        return self._stacked("loops")

    def write(self, path: str | os.PathLike[str], table: str = "results") -> None:
        """Save one of the dataframes as .parquet or .csv."""
        from ipuflow.profile.export.export import write_table

        write_table(path_of("the file to write", path), table, _TABLES, lambda name: getattr(self, name))

    def _stacked(self, table: str) -> "pd.DataFrame":
        import pandas as pd

        frames = [getattr(profile, table) for _, _, profile in self._points]
        return self._keyed(pd.concat(frames, ignore_index=True), list(map(len, frames)))

    def _keyed(self, frame: "pd.DataFrame", counts: list[int]) -> "pd.DataFrame":
        """An option keeps its name, and a column that has the same one gives way."""
        import pandas as pd

        keys = pd.DataFrame([{name: _plain(value) for name, value in point.items()} for point, _, _ in self._points])
        keys = keys.take(np.repeat(np.arange(len(keys)), counts)).reset_index(drop=True)
        return pd.concat([keys, frame.rename(columns={name: f"{name}_" for name in keys})], axis=1)

    def __repr__(self) -> str:
        return repr(self.results)

    def _repr_html_(self) -> str:
        return self.results.to_html(index=False)


def _plain(value: Any) -> Any:
    """What is no number becomes text, which can be grouped by and saved."""
    return value if value is None or isinstance(value, numbers.Real | np.bool_) else str(value)
