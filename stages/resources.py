"""Where a pipeline is built and run: the keywords that `Pipeline.run` and `Pipeline.load` share."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from ipuflow.cache.executor import Executor, Location, executor_for
from ipuflow.cache.schedulers import Scheduler
from ipuflow.ir.errors import graph_error
from ipuflow.session import devices


@dataclass(frozen=True)
class Resources:
    """The keywords of `Pipeline.run` and `Pipeline.load` that say where the work is done.

    Attributes:
        cache: A folder or an fsspec URL for the stages' results. The default is the user's cache folder.
        team_cache: A read-only cache beneath that.
        scheduler: "auto", "threads", "processes", "sync", a Dask scheduler's address or a `distributed.Client`.
            On a cluster, the simulated cards of a program that has several are spread over the workers.
        verify_hits: Make again all that is cached, and fail if any of it differs.
        device: "sim", or a card such as "/dev/ipu0", or several, as in "/dev/ipu0,/dev/ipu1".
        sdk: The folder of Graphcore's SDK, for a card.
        bootloader: A card's tile bootloader, if it is not the SDK's.
        config: A capture of a card's configuration.
        timeout: How many seconds of a card's time its tiles may compute without a word to the host.
    """

    cache: Location | None = None
    team_cache: Location | None = None
    scheduler: Scheduler | None = None
    verify_hits: bool = False
    device: devices.Place = None
    sdk: devices.Place = None
    bootloader: devices.Place = None
    config: devices.Place = None
    timeout: float | None = None

    @staticmethod
    def of(method: str, cache: Location | None, keywords: Mapping[str, Any]) -> "Resources":
        if isinstance(cache, Mapping):
            raise graph_error(f"{method} takes no inputs; give them as Pipeline(g, inputs=...)")
        for name in keywords:
            if name not in KEYWORDS:
                raise graph_error(f"{method} has no keyword {name}; it takes {', '.join(KEYWORDS)} and seed")
        return Resources(cache, **keywords)

    def executor(self) -> Executor:
        return executor_for(self.cache, self.team_cache, self.scheduler, self.verify_hits)

    def target(self) -> devices.Device:
        return devices.chosen(self.device, self.sdk, self.bootloader, self.config, self.timeout)


KEYWORDS = tuple(field.name for field in fields(Resources))
