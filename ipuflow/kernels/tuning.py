"""Choosing the tactics of a user's kernel.

Versions are compared by a quick estimate, and only the most promising are compiled to the end.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from ipuflow.kernels.back.listing import Listing
from ipuflow.kernels.errors import MistakeError
from ipuflow.kernels.ir import SsaBuilder
from ipuflow.kernels.middle.estimate import estimated_cycles
from ipuflow.kernels.tactics import Tactic, Tactics

_EFFORT = 2400  # how many steps the planner of registers may place
_LEAST_CYCLES_TUNED = 400  # a call costs about half as many anyway
_MOST_NODES_TRIED = 20_000  # in all the versions of one kernel, so that a very large one does not take long
_MOST_LINES_PLANNED = 1500
_MOST_FINISHED = 3
_LEAST_GAIN = 0.005  # of the estimate, for which a tactic is kept
_PROMISING = 1.03  # times its estimate must be less than the best so far, for a version to be finished
_WELL_SCHEDULED = 0.98  # of its estimate, below which a version needs no more work


class _Version(NamedTuple):
    chosen: frozenset[Tactic]
    kernel: SsaBuilder
    estimate: float


def tuned(prepare: Callable[[Tactics], SsaBuilder], finish: Callable[[SsaBuilder, int | None], Listing]) -> Listing:
    """`finish` takes the effort of the planner of registers, or None to do without it."""
    versions = _versions(prepare)
    best: Listing | None = None
    for version in sorted(versions, key=lambda version: version.estimate)[:_MOST_FINISHED]:
        if best and best.cycles < version.estimate * _PROMISING:
            break
        for effort in (None, _EFFORT):
            with suppress(MistakeError):  # the tactics need more registers or memory than there are
                listing = finish(version.kernel, effort)
                best = listing if best is None or listing.cycles < best.cycles else best
                if not _is_worth_planning(listing, version):
                    break
    return best or finish(versions[0].kernel, None)


def _is_worth_planning(listing: Listing, version: _Version) -> bool:
    is_moderate = listing.cycles >= _LEAST_CYCLES_TUNED and len(listing.workers) < _MOST_LINES_PLANNED
    return listing.is_crowded and is_moderate and listing.cycles > version.estimate * _WELL_SCHEDULED


def _versions(prepare: Callable[[Tactics], SsaBuilder]) -> list[_Version]:
    """The plain one, and then one for each tactic that applies, on top of those that have helped so far."""
    offered = set[Tactic]()

    def version_with(chosen: frozenset[Tactic]) -> _Version:
        kernel = prepare(Tactics(chosen, offered))
        return _Version(chosen, kernel, estimated_cycles(kernel))

    best = version_with(frozenset())
    versions = [best]
    for tactic in Tactic if best.estimate >= _LEAST_CYCLES_TUNED else ():
        if tactic in offered and sum(version.kernel.nodes_made for version in versions) < _MOST_NODES_TRIED:
            with suppress(MistakeError):  # it has made the kernel too large
                trial = version_with(best.chosen | {tactic})
                if trial.estimate < best.estimate * (1 - _LEAST_GAIN):
                    if tactic is Tactic.SHORT_COUNTS and best.chosen:  # it crowds nothing, so it needs no rival
                        versions.remove(best)
                    best = trial
                if trial is best or trial.estimate != best.estimate:
                    versions.append(trial)
    return versions
