"""SmolLM2-135M's perplexity and cycles in each format, and a model with Llama 3.2 1B's shapes in int4.

Name some of the formats, `transformers` or `1b` to measure only those.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from models import ROOT, measured

import ipuflow as ipu

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
PASSAGE = ROOT / "tests/data/passage.txt"
PARTS = ("transformers", "float16", "int8", "float8", "int4", "1b")


def perplexity(log_probabilities, tokens):
    return f"perplexity {np.exp(-log_probabilities[range(len(tokens) - 1), tokens[1:]].mean()):.3f}"


def in_transformers():
    # The benchmark kernels.py beside this file would hide a package that transformers looks for.
    sys.path[:] = [folder for folder in sys.path if Path(folder).resolve() != Path(__file__).resolve().parent]
    import torch
    import transformers

    tokens = transformers.AutoTokenizer.from_pretrained(SMOLLM)(PASSAGE.read_text()).input_ids[:512]
    with torch.no_grad():
        logits = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)(torch.tensor([tokens]))
    return f"{perplexity(logits.logits[0].log_softmax(-1).numpy(), tokens)} on {len(tokens)} tokens"


def on_the_chip(weights):
    model = ipu.llm.LanguageModel(SMOLLM, weights, block=64, prompt_logits=True)
    tokens = model.tokenizer.encode(PASSAGE.read_text())[:512]
    with model.load() as session:
        figure = perplexity(model.log_probabilities(session, tokens), tokens)
        next(model.generate(session, tokens[:1], 1))
        return f"{figure}; {session.cycles:,} simulated cycles a token"


def one_billion():
    """The command, from an empty cache, on a checkpoint of random weights. The prompt is one block and a token."""
    from llama_models import llama_1b

    with tempfile.TemporaryDirectory() as folder:
        prompt = " ".join(f"w{token}" for token in range(17))
        flags = ("--weights=int4", "--tokens=2", "--json", "--scheduler=sync", f"--cache={folder}/cache")
        cost = measured("generate", llama_1b(Path(folder, "model")), prompt, *flags)
    return f"{max(cost.report['cycles']):,} simulated cycles a token; {cost}; {json.dumps(cost.report['tokens'])}"


def measure(parts=PARTS):
    for part in parts:
        if part == "1b":
            yield "Llama 3.2 1B's shapes, int4", one_billion()
        else:
            yield f"SmolLM2-135M, {part}", in_transformers() if part == "transformers" else on_the_chip(part)


if __name__ == "__main__":
    for what, figure in measure(sys.argv[1:] or PARTS):
        print(f"{what}: {figure}", flush=True)
