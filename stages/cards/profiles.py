"""The profile of a run of several cards, from each card's own."""

from collections.abc import Sequence

from ipuflow.cache.artifacts import Artifact
from ipuflow.cache.executor import Executor
from ipuflow.formats.cards.wiring import Wiring
from ipuflow.ir.traced import TracedGraph
from ipuflow.profile import Profile
from ipuflow.stages.build.builds import BUILD_STAGES, Stages
from ipuflow.stages.cards.gather import card_run
from ipuflow.stages.run.profile import profile
from ipuflow.stages.run.recording import run_profile


def card_timelines(built: Stages, run: Artifact, wiring: Wiring) -> list[Artifact]:
    """For every card of every replica."""
    return [
        profile(built["lower"][number % wiring.cards], built["resolve"][number % wiring.cards], card_run(run, number))
        for number in range(wiring.devices)
    ]


def cards_profile(executor: Executor, stages: Stages, graphs: Sequence[TracedGraph | None]) -> Profile:
    profiles = []
    for number, timeline in enumerate(stages["profile"]):
        card = number % len(graphs)
        own = {name: [stages[name][card]] for name in BUILD_STAGES}
        profiles.append(run_profile(executor, own | {"profile": [timeline]}, graphs[card]))
    (run,) = executor.values(stages["load"], writable=False)
    return Profile._of_cards(profiles, run.activities, run.cycles or 0)
