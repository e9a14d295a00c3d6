"""Whole models on 1,472 tiles, beside other toolchains' figures and the chip's limit.

    python tests/benchmarks/whole_models.py                 # every row
    python tests/benchmarks/whole_models.py vit bert        # some of them

It needs the extra `reference`, and downloads its models. Each is exported, built and run in a process of its own.
"""

import json
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT / "tests/support"), str(ROOT / "pipelines")]

PEAK_FLOPS = 128 * 1472  # in a cycle, with FP16 partials. FP8 has twice as many
PRODUCTS = "matmul|conv|attention"


class Row(NamedTuple):
    title: str
    kind: str  # "onnx", "encoder", "siglip" or "llama"
    model: str
    items: int  # that one call has: images, sequences, layers or tokens
    poplar: int | None = None  # cycles an item
    is_float8: bool = False
    ipu_stack: int | None = None  # the same
    has_photographs: bool = False  # in place of random noise


ROWS = {
    "resnet4": Row("ResNet-50, batch 4", "onnx", "microsoft/resnet-50", 4, 212_400),
    "resnet32": Row("ResNet-50, batch 32", "onnx", "microsoft/resnet-50", 32, 110_800),
    "vit": Row("ViT-B/16, batch 8", "onnx", "google/vit-base-patch16-224", 8, 576_900),
    "bert": Row("12 layers of BERT-base's size, batch 16", "encoder", "BERT_BASE", 16, 311_400),
    "siglip": Row("22 layers of SigLIP's size, a layer", "encoder", "SIGLIP", 22),
    "resnet32-fp8": Row("ResNet-50 in FP8, batch 32", "onnx", "microsoft/resnet-50", 32, 79_600, is_float8=True),
    "resnet32-fp8-photos": Row(
        "The same on photographs", "onnx", "microsoft/resnet-50", 32, 79_600, is_float8=True, has_photographs=True
    ),
    "siglip-fp8": Row("SigLIP So400m in FP8, batch 1", "siglip", "", 1, is_float8=True, ipu_stack=10_088_124),
    "siglip2-fp8": Row("SigLIP So400m in FP8, batch 2", "siglip", "", 2, is_float8=True, ipu_stack=16_065_444 // 2),
    "smollm135": Row("SmolLM2-135M, a token", "llama", "HuggingFaceTB/SmolLM2-135M-Instruct", 1),
    "smollm360": Row("SmolLM2-360M, a token", "llama", "HuggingFaceTB/SmolLM2-360M-Instruct", 1),
}


def encoder_of(row):
    import encoders

    return getattr(encoders, row.model)


def images_of(row):
    """Those that are run, and others for a calibration."""
    import torch

    if row.has_photographs:
        import photographs

        return photographs.to_classify(row.items), photographs.to_calibrate(row.items)
    shape = row.items, 3, 224, 224
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(0)).numpy()
    return noise, np.random.default_rng(1).standard_normal(shape, np.float32)


def prepare(row, folder):
    """Download and export the model, and save what PyTorch gives in FP32."""
    if row.kind == "llama":
        pipeline_of(row, folder)
    elif row.kind == "encoder":
        np.save(folder / "expected.npy", encoder_of(row).first_item_in_pytorch())
    elif row.kind == "onnx":
        import torch
        import transformers

        model = transformers.AutoModelForImageClassification.from_pretrained(row.model).eval()
        images, others = map(torch.from_numpy, images_of(row))
        torch.onnx.export(model, (images,), folder / "model.onnx", input_names=["images"], verbose=False)
        np.save(folder / "images.npy", images.numpy())
        np.save(folder / "calibration.npy", others.numpy())
        with torch.no_grad():
            np.save(folder / "expected.npy", model(images).logits.numpy())


def pipeline_of(row, folder):
    import ipuflow as ipu
    from ipuflow.cache import options

    if row.kind == "encoder":
        return encoder_of(row).pipeline()
    if row.kind == "onnx":
        graph = ipu.from_onnx(folder / "model.onnx", dtype="float16", partials="float16")
        images = np.load(folder / "images.npy")
        if row.is_float8:
            others = np.load(folder / "calibration.npy")
            graph = ipu.quantize(graph, "float8", "float8", calibration=[{"images": others}])
        return ipu.Pipeline(graph, {"images": images})
    if row.kind == "siglip":
        with options.entering(options.Scope({"batch": str(row.items)})):
            return runpy.run_path(str(ROOT / "pipelines/siglip.py"))["pipeline"]
    with options.entering(options.Scope({"model": row.model, "tokens": "2"})):
        return runpy.run_path(str(ROOT / "pipelines/smollm.py"))["pipeline"]


def build(row, folder):
    pipeline_of(row, folder).package.compute(folder / "cache", scheduler="sync")


def moving_share(steps):
    """Of a call's cycles, those of exchanges and of kernels that only copy or transpose."""
    phases = steps[steps.kind != "idle"].groupby("phase")
    ends = phases.end.max().cummax()
    kinds = phases.kind.first()
    cycles = (ends.diff().fillna(ends.iloc[0] - steps.start.min()) * phases.passes.max())[kinds != "loop"]
    is_moving = (kinds == "exchange") | (phases.cause.first().astype(str) != "")
    return float(cycles[is_moving].sum() / cycles.sum())


def agreement_of(row, output, reference):
    expected = reference.ravel().astype(np.float64)
    actual = output.ravel()[: expected.size].astype(np.float64)
    cosine = f"cosine {actual @ expected / np.linalg.norm(actual) / np.linalg.norm(expected):.6f}"
    if row.kind != "onnx":
        return cosine
    chosen = np.take_along_axis(reference, output.argmax(1)[:, None], axis=1)[:, 0]
    behind = reference.max(1) - chosen
    error = np.sqrt(np.mean(np.square(output - reference, dtype=float)))
    misses = f" (the others' choices are at most {behind.max():.2f} behind it)" if behind.any() else ""
    return (
        f"{cosine}, logits within {error:.3f} RMS, and the top class of {(behind == 0).sum()} of {len(output)}{misses}"
    )


def run(row, folder):
    result = pipeline_of(row, folder).run(folder / "cache", scheduler="sync", check=row.kind in ("llama", "siglip"))
    steps, operations = result.profile.steps, result.profile.operations
    steps = steps[steps.entry == "run"]
    if row.kind == "llama":
        cycles = int(result.outputs["cycles"][-1])
        agreement = "its tokens" if result.check.passed else "OTHER TOKENS"
    elif row.kind == "siglip":  # its check prints the cosine
        cycles = result.cycles
        agreement = "cosine over 0.99" if result.check.passed else "A LOWER COSINE"
    else:
        cycles = result.cycles
        (output,) = result.outputs.values()
        agreement = agreement_of(row, output, np.load(folder / "expected.npy"))
    is_product = operations.operation.str.contains(PRODUCTS) & (operations.entry == "run")
    limit = float(operations.flops[is_product].sum()) / (2 * PEAK_FLOPS if row.is_float8 else PEAK_FLOPS)
    figures = {"cycles": cycles, "limit": limit, "moving": moving_share(steps), "agreement": agreement}
    (folder / "figures.json").write_text(json.dumps(figures))


def in_a_process(step, name, folder):
    """Its CPU seconds and its peak resident gigabytes."""
    # With -P, the benchmark kernels.py beside this file does not hide the package that transformers looks for.
    command = [sys.executable, "-P", __file__, f"--{step.__name__}", name, folder]
    process = subprocess.Popen(command, stdout=sys.stderr, env=os.environ | {"IPUFLOW_CACHE": str(folder / "cache")})
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{name} failed in {step.__name__}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def described(name, folder):
    row = ROWS[name]
    in_a_process(prepare, name, folder)
    seconds, gigabytes = in_a_process(build, name, folder)
    in_a_process(run, name, folder)
    figures = json.loads((folder / "figures.json").read_text())
    cycles, limit = figures["cycles"] / row.items, figures["limit"] / row.items
    others = f"Poplar {row.poplar:,} with the host; " if row.poplar else ""
    others += f"ipu-stack {row.ipu_stack:,} on a card; " if row.ipu_stack else ""
    return (
        f"{cycles:,.0f} simulated cycles; {others}limit {limit:,.0f} ({limit / cycles:.1%} of peak); "
        f"{figures['moving']:.0%} moving data; built in {seconds:.1f} CPU s and {gigabytes:.1f} GB; "
        f"against FP32, {figures['agreement']}"
    )


def measure(names=ROWS):
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            yield ROWS[name].title, described(name, Path(folder))


if __name__ == "__main__":
    steps = {f"--{step.__name__}": step for step in (prepare, build, run)}
    arguments = sys.argv[1:]
    if arguments and arguments[0] in steps:
        step, name, folder = arguments
        steps[step](ROWS[name], Path(folder))
    elif unknown := set(arguments) - set(ROWS):
        sys.exit(f"there is no row {', '.join(sorted(unknown))}; the rows are {', '.join(ROWS)}")
    else:
        for what, figure in measure(arguments or ROWS):
            print(f"{what}: {figure}", flush=True)
