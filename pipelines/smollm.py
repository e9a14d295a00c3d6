"""SmolLM2-135M-Instruct, or any Llama that fits, continuing a prompt greedily. An FP32 reference checks each token.

ipuflow run pipelines/smollm.py --set "prompt=The capital of France is" --set tokens=8 --out out
ipuflow run pipelines/smollm.py --set model=FOLDER       # with config.json, tokenizer.json and model.safetensors
"""

import numpy as np
from models.checkpoint import read_weights
from models.llama_reference import reference_logits

import ipuflow as ipu

CLEAR_LEAD = 0.25  # where the reference's two greatest logits are closer than this, rounding may choose either

model = ipu.llm.LanguageModel(
    ipu.option("model", "HuggingFaceTB/SmolLM2-135M-Instruct"),
    ipu.option("weights", "float16"),
    ipu.option("context", 512),
    ipu.option("tiles", 1472),
    option_format="--set {name}={value}",
)
text = ipu.option("prompt", "The capital of France is")
count = ipu.option("tokens", 8)
stops = ipu.option("stop", False)
prompt = model.tokenizer.encode(text)
model.check_request(prompt, count)


def generate(session):
    tokens = []
    cycles = []

    def new_tokens():
        for token in model.generate(session, prompt, count, stops=stops):
            tokens.append(token)
            cycles.append(session.cycles)
            yield token

    print(text, end="", flush=True)
    for piece in model.tokenizer.stream(new_tokens(), after=prompt):
        print(piece, end="", flush=True)
    print(f"\n\n{max(cycles):,} {'simulated' if session.simulated else 'measured'} cycles a token")
    return {"tokens": np.int32(tokens), "cycles": np.int64(cycles), "prompt": np.int32(prompt)}


def agrees_with_fp32(outputs):
    """The reference is given the chip's own tokens, so that a close call does not end the comparison."""
    tokens = outputs["tokens"]
    weights = read_weights(model.name, model.config, ipu.option("weights", "float16"))
    logits = reference_logits(model.config, weights, [*prompt, *tokens[:-1]], first=len(prompt) - 1)
    for number, (token, row) in enumerate(zip(tokens, logits, strict=True)):
        behind = row.max() - row[token]
        assert behind <= CLEAR_LEAD, f"new token {number} is {token}, but {row.argmax()} leads it by {behind:.2f}"


pipeline = model.pipeline(drive=generate, check=agrees_with_fp32)
