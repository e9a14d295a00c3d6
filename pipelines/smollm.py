"""SmolLM2-135M-Instruct, or any Llama that fits, continuing a prompt greedily. An FP32 reference checks each token.

ipuflow run pipelines/smollm.py --set "prompt=The capital of France is" --set tokens=8 --out out
ipuflow run pipelines/smollm.py --set model=FOLDER       # with config.json, tokenizer.json and model.safetensors
"""

import numpy as np
from models.checkpoint import read_config, read_end_tokens, read_weights
from models.hub import load_tokenizer
from models.llama import llama_graph
from models.llama_reference import reference_logits

import ipuflow as ipu

BLOCK = 16  # tokens of the prompt in one call
WORTH_A_BLOCK = 5  # the fewest for which that is quicker than a call for each
CLEAR_LEAD = 0.25  # where the reference's two greatest logits are closer than this, rounding may choose either

model = ipu.option("model", "HuggingFaceTB/SmolLM2-135M-Instruct")
config = read_config(model)
tokenizer = load_tokenizer(model)
text = ipu.option("prompt", "The capital of France is")
count = ipu.option("tokens", 8)
context = ipu.option("context", 512)
end_tokens = read_end_tokens(model) if ipu.option("stop", False) else ()

prompt = tokenizer.encode(text).ids
if not prompt or count < 1:
    raise ipu.Error("there is nothing to do; give some text as --set prompt=, and 1 or more as --set tokens=")
if max(prompt) >= config.words:
    raise ipu.Error(f"the prompt has token {max(prompt)}, and the model has {config.words}; use its own tokenizer.json")
if len(prompt) + count > context:
    raise ipu.Error(
        f"the prompt's {len(prompt):,} tokens and {count:,} new ones do not fit in a context of {context:,}; "
        "ask for fewer, or raise --set context="
    )
weights = read_weights(model, config)
block = min(BLOCK, context)


def step(session, token, position):
    return session.run({"token": np.int32([token]), "position": np.int32(position)})["next"].item()


def remember(session, tokens):
    """Fill the KV cache. A block's padding is masked until a real token overwrites it."""
    for first in range(0, len(tokens), block):
        if len(tokens) - first < WORTH_A_BLOCK:
            for position in range(first, len(tokens)):
                step(session, tokens[position], position)
        else:
            start = min(first, context - block)
            ids = np.int32([*tokens, *[0] * block][start : start + block])
            session.run({"block": ids, "start": np.int32(start)}, entry="prefill")


def generate(session):
    print(text, end="", flush=True)
    remember(session, prompt[:-1])
    tokens = list(prompt)
    cycles = []
    shown = tokenizer.decode(prompt, skip_special_tokens=False)
    while len(cycles) < count and not (cycles and tokens[-1] in end_tokens):
        tokens.append(step(session, tokens[-1], len(tokens) - 1))
        cycles.append(session.cycles)
        decoded = tokenizer.decode(tokens, skip_special_tokens=False)
        if not decoded.endswith("\N{REPLACEMENT CHARACTER}"):  # a character can take several tokens
            print(decoded[len(shown) :], end="", flush=True)
            shown = decoded
    print(f"{decoded[len(shown) :]}\n\n  token  {'simulated' if session.simulated else 'measured':>9} cycles")
    for token, spent in zip(tokens[len(prompt) :], cycles, strict=True):
        print(f"{token:7} {spent:17,}  {tokenizer.decode([token], skip_special_tokens=False)!r}")
    return {"tokens": np.int32(tokens[len(prompt) :]), "cycles": np.int64(cycles), "prompt": np.int32(prompt)}


def agrees_with_fp32(outputs):
    """The reference is given the chip's own tokens, so that a close call does not end the comparison."""
    tokens = outputs["tokens"]
    logits = reference_logits(config, weights, [*prompt, *tokens[:-1]], first=len(prompt) - 1)
    for number, (token, row) in enumerate(zip(tokens, logits, strict=True)):
        behind = row.max() - row[token]
        assert behind <= CLEAR_LEAD, f"new token {number} is {token}, but {row.argmax()} leads it by {behind:.2f}"


graph = llama_graph(config, weights, context, block)
pipeline = ipu.Pipeline(graph, drive=generate, check=agrees_with_fp32, tiles=ipu.option("tiles", 1472))
