"""Profiles as plain dicts, in the vectors' form, to and from files through pycapnp."""

from ipuflow.formats import messages
from ipuflow.formats.profile_file import ACTIVITIES, KINDS

SCHEMA = messages.schema("profile.capnp").Profile


def sample(start, end, kind="compute", operation="op", phase=0, **more):
    step = {"localIndex": 0, "phase": phase, "epoch": 0, "operation": operation, "kind": kind, "kernel": ""}
    step |= {"metadata": [], "exchangeActivities": [], "exchangeEventCycles": 0}
    return {"startCycle": start % 2**32, "endCycle": end % 2**32, "step": step | more}


def contents(samples_by_tile, clock=1_500_000_000):
    tiles = [{"physicalTile": tile, "samples": samples} for tile, samples in samples_by_tile.items()]
    return {"clockHz": clock, "tiles": tiles}


def encoded(profile, version=5, **how):
    return SCHEMA.new_message(schemaVersion=version, **profile, **how).to_bytes()


def saved(path, samples_by_tile, **how):
    path.write_bytes(encoded(contents(samples_by_tile, **how)))
    return path


def read_by_pycapnp(data):
    def step(reader):
        plain = {name: getattr(reader, name) for name in sample(0, 0)["step"]}
        lists = {name: [each.to_dict() for each in plain[name]] for name in ("metadata", "exchangeActivities")}
        lists["metadata"] = [{"name": "", "value": ""} | each for each in lists["metadata"]]
        return plain | lists | {"kind": str(reader.kind)}

    with SCHEMA.from_bytes(data, traversal_limit_in_words=2**40) as root:
        tiles = {
            index: [{"startCycle": s.startCycle, "endCycle": s.endCycle, "step": step(s.step)} for s in tile.samples]
            for index, tile in enumerate(root.tiles)
        }
        listed = [{"physicalTile": tile.physicalTile, "samples": tiles[index]} for index, tile in enumerate(root.tiles)]
        return {"clockHz": root.clockHz, "tiles": listed}


def as_contents(file):
    """What our reader found."""
    steps, scheduled = file.steps, file.steps.activities
    activities = iter(zip(scheduled.kind.tolist(), scheduled.start.tolist(), scheduled.end.tolist(), strict=True))
    samples = iter(
        sample(
            int(file.start[row]),
            int(file.end[row]),
            KINDS[steps.kind[row]],
            steps.operation[row].as_py(),
            int(steps.phase[row]),
            localIndex=int(steps.local_index[row]),
            epoch=int(steps.epoch[row]),
            kernel=steps.kernel[row].as_py(),
            metadata=steps.metadata[row].as_py(),
            exchangeActivities=[
                {"kind": ACTIVITIES[kind], "startCycle": start, "endCycle": end}
                for kind, start, end in (next(activities) for _ in range(scheduled.counts[row]))
            ],
            exchangeEventCycles=int(steps.event_cycles[row]),
        )
        for row in range(len(file))
    )
    tiles = [
        {"physicalTile": tile, "samples": [next(samples) for _ in range(count)]}
        for tile, count in zip(file.tiles.tolist(), file.counts.tolist(), strict=True)
    ]
    return {"clockHz": file.clock_hz, "tiles": tiles}
