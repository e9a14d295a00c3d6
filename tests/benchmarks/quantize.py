"""What each of `ipu.quantize`'s formats does to MiniLM: its size, its cycles and its accuracy."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import ipuflow as ipu

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "pipelines"))

MODEL = "Xenova/all-MiniLM-L6-v2"
TOKENS = 128
FORMATS = {"FP16": (), "int8": ("int8",), "int4": ("int4",), "FP8 weights and activations": ("float8", "float8")}
CALIBRATION = [
    "The committee will meet on Thursday to discuss next year's budget for roads and schools.",
    "A small brown dog ran along the beach, barking at the waves.",
    "How do I install the driver on a machine that has no network?",
]
SENTENCE = "Each tile has its own memory, and the tiles exchange words on a fixed timetable."


def measure() -> Iterator[tuple[str, str]]:
    import onnxruntime

    from ipuflow.llm.hub import load_tokenizer, model_file

    tokenizer = load_tokenizer(MODEL)
    tokenizer.enable_padding(length=TOKENS)

    def inputs_for(sentence: str) -> dict[str, np.ndarray]:
        encoded = tokenizer.encode(sentence)
        columns = {
            "input_ids": encoded.ids,
            "attention_mask": encoded.attention_mask,
            "token_type_ids": encoded.type_ids,
        }
        return {name: np.array([column], np.int64) for name, column in columns.items()}

    path = model_file(MODEL, "onnx/model.onnx", "model.onnx")
    inputs = inputs_for(SENTENCE)
    is_token = inputs["attention_mask"] == 1
    expected = onnxruntime.InferenceSession(path).run(None, inputs)[0][is_token].mean(axis=0)
    original = ipu.from_onnx(path, dict.fromkeys(inputs, (1, TOKENS)), dtype="float16")
    for title, formats in FORMATS.items():
        graph = ipu.quantize(original, *formats, calibration=map(inputs_for, CALIBRATION)) if formats else original
        with tempfile.TemporaryDirectory() as cache:
            result = ipu.Pipeline(graph, inputs).run(cache, check=False)
        embedding = result.outputs["last_hidden_state"][is_token].mean(axis=0, dtype=float)
        cosine = embedding @ expected / np.linalg.norm(embedding) / np.linalg.norm(expected)
        megabytes = sum(tensor.size * tensor.dtype.itemsize for tensor in graph.parameters.values()) / 1e6
        yield f"MiniLM in {title}", f"{megabytes:.1f} MB, {result.cycles:,} simulated cycles, cosine {cosine:.4f}"


if __name__ == "__main__":
    for name, figure in measure():
        print(f"{name}: {figure}")
