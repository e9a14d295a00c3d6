"""A training step of six layers of BERT-base's size, beside their forward pass, on 1,472 tiles. It asserts nothing.

Name a dtype of partial sums to run only that: python tests/benchmarks/training.py float16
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


def step(encoder):
    g, inputs = encoder.graph()
    x = inputs["x"]
    loss = ipu.ops.mse_loss(g.tensor("y"), g.input("target", x.shape, x.dtype))
    g.output("skipped", ipu.optim.SGD(g.parameters, 1e-4).minimize(loss).skipped)
    return ipu.Pipeline(g, inputs | {"target": x[::-1].copy()})


def built_and_run(pipeline):
    with tempfile.TemporaryDirectory() as cache:
        started = time.process_time()
        pipeline.package.compute(cache, scheduler="sync")
        seconds = time.process_time() - started
        result = pipeline.run(cache, scheduler="sync", check=False)
        totals = result.profile.totals("training").set_index("training").cycles if "skipped" in result.outputs else {}
        return result.cycles, f"built in {seconds:.0f} CPU s", dict(totals)


def measure(dtypes=PARTIALS):
    for partials in dtypes:
        encoder = ENCODER._replace(partials=partials)
        forward, build, _ = built_and_run(encoder.pipeline())
        yield f"the forward pass alone, with {partials} partials", f"{forward:,} simulated cycles, {build}"
        cycles, build, totals = built_and_run(step(encoder))
        yield "a step of SGD", f"{cycles:,} simulated cycles ({cycles / forward:.2f} times), {build}"
        for phase, share in totals.items():
            yield f"  {phase}", f"{share:,.0f}"


if __name__ == "__main__":
    for what, figure in measure(sys.argv[1:] or PARTIALS):
        print(f"{what:<48} {figure}", flush=True)
