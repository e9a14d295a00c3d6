"""How a cold build of ResNet-50 at batch 4 uses cores: wall times, and what the CPU times of its tasks allow.

The model of many workers is an upper bound. It has stages start as soon as their inputs are ready, and gives each
batch of items to the workers longest first. It leaves out the time to start workers and to send them their items.
"""

import heapq
import runpy
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

from processes import MLP, timed

from ipuflow.cache import items
from ipuflow.cache.executor import Executor
from ipuflow.cache.explain import forecast
from ipuflow.cache.task import Task

RESNET = Path(__file__).parent / "pipelines/resnet50.py"


@dataclass
class StageTimes:
    seconds: float = 0
    storing: float = 0  # of a large result, which the default scheduler does beside the next stage
    batches: list[list[float]] = field(default_factory=list)  # the seconds of each item that one call made

    @property
    def serial(self) -> float:
        """All that the next stage waits for, and that is not in a batch of two or more items."""
        return self.seconds - self.storing - sum(sum(batch) for batch in self.batches if len(batch) > 1)

    def on(self, workers: int) -> float:
        return self.serial + sum(longest_first(batch, workers) for batch in self.batches if len(batch) > 1)


def longest_first(seconds: list[float], workers: int) -> float:
    loads = [0.0] * min(workers, len(seconds))
    for item in sorted(seconds, reverse=True):
        heapq.heapreplace(loads, loads[0] + item)
    return max(loads)


def task_times(file: Path, cache: str) -> tuple[dict[str, StageTimes], dict[str, list[str]]]:
    """By stage, its CPU times in a build on one thread, and the stages that it needs."""
    stages = defaultdict(StageTimes)
    batches = []
    call_task = Task.__call__
    save_result = Task._save
    make_batch = items.StageItems._make
    make_items = items.make_items

    def timed_task(task, *inputs):
        started = time.process_time()
        outcome = call_task(task, *inputs)
        stages[task.stage.__name__].seconds += time.process_time() - started
        stages[task.stage.__name__].batches += batches
        batches.clear()
        return outcome

    def timed_save(task, outcome, result, *arguments):
        started = time.process_time()
        save_result(task, outcome, result, *arguments)
        if result.is_large:
            stages[task.stage.__name__].storing += time.process_time() - started

    def timed_batch(*arguments):
        batches.append([])
        make_batch(*arguments)

    def timed_items(function, arguments):
        started = time.process_time()
        result = make_items(function, arguments)
        if not function.is_batched:  # those are never sent to workers
            batches[-1].append(time.process_time() - started)
        return result

    targets = runpy.run_path(str(file))["pipeline"]._stages("package")["package"]
    executor = Executor(cache, scheduler="sync")
    with (
        mock.patch.object(Task, "__call__", timed_task),
        mock.patch.object(Task, "_save", timed_save),
        mock.patch.object(items.StageItems, "_make", timed_batch),
        mock.patch.object(items, "make_items", timed_items),
    ):
        executor.resolve(targets)
    return stages, {stage.name: list(stage.needs) for stage in forecast(executor, targets)}


def critical_path(stages: dict[str, StageTimes], needs: dict[str, list[str]], workers: int) -> tuple[float, list[str]]:
    paths = {}
    for name, producers in needs.items():
        seconds, path = max((paths[producer] for producer in producers), default=(0, []))
        paths[name] = seconds + stages[name].on(workers), [*path, name]
    return max(paths.values())


def from_task_times(file: Path) -> Iterator[tuple[str, str]]:
    with tempfile.TemporaryDirectory() as cache:
        stages, needs = task_times(file, cache)
    total = sum(stage.seconds for stage in stages.values())
    for name, stage in stages.items():
        made = f"{sum(map(len, stage.batches)):,} items in {len(stage.batches)} batches"
        yield name, f"{stage.seconds:.1f} CPU s, {stage.serial:.1f} serial; {made}"
    yield "all stages", f"{total:.1f} CPU s"
    serial = sum(stages[name].serial for name in critical_path(stages, needs, sys.maxsize)[1])
    yield "serial work on the critical path", f"{serial:.1f} CPU s, {serial / total:.0%} (target: 15%)"
    seconds, path = critical_path(stages, needs, sys.maxsize)
    yield "critical path, with a worker for each item", f"{seconds:.1f} s: {', '.join(path)}"
    for workers in (2, 16, 64):
        seconds = max(critical_path(stages, needs, workers)[0], total / workers)
        yield f"modelled, on {workers} workers", f"{seconds:.1f} s, {total / seconds:.1f} times faster"


def wall_seconds(file: Path, *flags: str) -> float:
    with tempfile.TemporaryDirectory() as cache:
        seconds, _, output, _ = timed(
            "-m", "ipuflow", "run", file, "--until=package", "--json", "--cache", cache, *flags
        )
    if not output:
        sys.exit(f"the build of {file} failed")
    return seconds


def measure() -> Iterator[tuple[str, str]]:
    wall_seconds(MLP)  # an installation's first build also compiles the exchange scheduler
    for title, file, target in (("the MLP", MLP, 1), ("ResNet-50 at batch 4", RESNET, 1.5)):
        alone = wall_seconds(file, "--scheduler=sync")
        shared = wall_seconds(file)
        yield f"{title}: sync, default", f"{alone:.1f} s, {shared:.1f} s: {alone / shared:.2f} times (target: {target})"
    yield from from_task_times(RESNET)
