"""A training step of six layers of BERT-base's size, beside their forward pass, on 1,472 tiles. It asserts nothing.

Name dtypes of partial sums, or optimisers, to run only those: python tests/benchmarks/training.py float32 SGD
"""

import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "support"))

from encoders import Encoder

import ipuflow as ipu

ENCODER = Encoder(layers=6, batch=8, tokens=128, width=768, hidden=3072, heads=12)
PARTIALS = "float32", "float16"
OPTIMIZERS = "SGD", "AdamW"


def step(encoder, optimizer="SGD"):
    g, inputs = encoder.graph()
    x = inputs["x"]
    loss = ipu.ops.mse_loss(g.tensor("y"), g.input("target", x.shape, x.dtype))
    g.output("skipped", getattr(ipu.optim, optimizer)(g.parameters, 1e-4).minimize(loss).skipped)
    return ipu.Pipeline(g, inputs | {"target": x[::-1].copy()})


def built_and_run(pipeline):
    with tempfile.TemporaryDirectory() as cache:
        started = time.process_time()
        pipeline.package.compute(cache, scheduler="sync")
        seconds = time.process_time() - started
        result = pipeline.run(cache, scheduler="sync", check=False)
        totals = result.profile.totals("training").set_index("training").cycles if "skipped" in result.outputs else {}
        return result.cycles, f"built in {seconds:.0f} CPU s", dict(totals)


def measure(dtypes=PARTIALS, optimizers=OPTIMIZERS):
    for partials in dtypes:
        encoder = ENCODER._replace(partials=partials)
        forward, build, _ = built_and_run(encoder.pipeline())
        yield f"the forward pass alone, with {partials} partials", f"{forward:,} simulated cycles, {build}"
        for optimizer in optimizers:
            cycles, build, totals = built_and_run(step(encoder, optimizer))
            yield f"a step of {optimizer}", f"{cycles:,} simulated cycles ({cycles / forward:.2f} times), {build}"
            for phase, share in totals.items():
                yield f"  {phase}", f"{share:,.0f}"


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - {*PARTIALS, *OPTIMIZERS}:
        sys.exit(f"choose among {', '.join((*PARTIALS, *OPTIMIZERS))}, not {', '.join(unknown)}")
    chosen = ([name for name in names if name in sys.argv] or names for names in (PARTIALS, OPTIMIZERS))
    for what, figure in measure(*chosen):
        print(f"{what:<48} {figure}", flush=True)
