"""Sentence embeddings by all-MiniLM-L6-v2, imported from ONNX and run in FP16. ONNX Runtime checks them.

ipuflow run pipelines/minilm.py --out out
ipuflow run pipelines/minilm.py --set "sentences=A cat sleeps.|Stocks fell."     # nothing is compiled again
ipuflow run pipelines/minilm.py --set file=sentences.txt                        # one on each line
ipuflow run pipelines/minilm.py --set model=FOLDER                              # with model.onnx and tokenizer.json
"""

from pathlib import Path

import numpy as np

import ipuflow as ipu
from ipuflow import ops
from ipuflow.llm.hub import load_tokenizer, model_file

LEAST_COSINE = 0.999
EXAMPLES = "A cat sleeps on the warm windowsill.|The kitten is napping in the sun.|Interest rates rose again in March."
MAX_FILE_BYTES = 64 << 20


def lines_of(path):
    if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
        raise ipu.Error(f"{path} is no file of at most {MAX_FILE_BYTES >> 20} MiB; change --set file=")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise ipu.Error(f"{path} is not UTF-8 text; save it as UTF-8, with one sentence on each line")
    return text.split("\n")


model = ipu.option("model", "Xenova/all-MiniLM-L6-v2")
tokens = ipu.option("tokens", 128)
text = ipu.option("sentences", EXAMPLES)
file = ipu.option("file", None)
lines = lines_of(Path(file)) if file else text.split("|")
sentences = [line.strip() for line in lines if line.strip()]
if not sentences:
    raise ipu.Error('there is no sentence to embed; give some, as in --set "sentences=One.|Another."')

tokenizer = load_tokenizer(model)
encoded = [tokenizer.encode(sentence).ids for sentence in sentences]
inputs = {name: np.zeros((len(sentences), max(tokens, 0)), np.int32) for name in ("input_ids", "attention_mask")}
for row, ids in enumerate(encoded):
    if len(ids) > tokens:
        raise ipu.Error(f"sentence {row + 1} has {len(ids)} tokens, and {tokens} fit; split it, or raise --set tokens=")
    inputs["input_ids"][row, : len(ids)] = ids
    inputs["attention_mask"][row, : len(ids)] = 1
inputs["token_type_ids"] = np.zeros_like(inputs["input_ids"])

path = model_file(model, "onnx/model.onnx", "model.onnx")
g = ipu.from_onnx(path, shapes=dict.fromkeys(inputs, (1, tokens)), dtype="float16")
# A sentence's embedding is the mean of its tokens' states, scaled to length 1.
total = ops.sum(g.tensor("last_hidden_state").astype("float32") * g.tensor("attention_mask")[..., None], axis=1)
g.output("embeddings", total * ops.rsqrt(ops.sum(total * total, axis=1, keepdims=True)))


def embed(session):
    """One call for each sentence, so that their number is no part of the program."""
    calls = [session.run({name: array[[row]] for name, array in inputs.items()}) for row in range(len(sentences))]
    outputs = {name: np.concatenate([call[name] for call in calls]) for name in calls[0]}
    print("similarity to the first sentence:")
    for sentence, embedding in zip(sentences, outputs["embeddings"], strict=True):
        print(f"{embedding @ outputs['embeddings'][0]:7.3f}  {sentence}")
    return outputs | inputs


def agrees_with_onnx_runtime(outputs):
    import onnxruntime

    runtime = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    (expected,) = runtime.run(["last_hidden_state"], {name: array.astype(np.int64) for name, array in inputs.items()})
    unmasked = inputs["attention_mask"] == 1
    ours, theirs = outputs["last_hidden_state"][unmasked].astype(np.float64), expected[unmasked]
    least = np.min(np.vecdot(ours, theirs) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1))
    assert least >= LEAST_COSINE, f"a token's cosine similarity with ONNX Runtime is only {least:.6f}"
    print(f"every token's cosine similarity with ONNX Runtime is at least {np.floor(least * 1e6) / 1e6:.6f}")
    return True, np.abs(ours - theirs).max() / np.abs(theirs).max()


pipeline = ipu.Pipeline(g, drive=embed, check=agrees_with_onnx_runtime, tiles=ipu.option("tiles", 1472))
