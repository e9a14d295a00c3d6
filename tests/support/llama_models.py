"""Tiny generated Llamas and Qwens, saved as the transformers library saves them."""

import json

import ml_dtypes
import numpy as np
import safetensors.numpy

from ipuflow.llm.config import read_config

WORDS = 96
LLAMA_1B = {
    "vocab_size": 128_256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "tie_word_embeddings": True,
}


def save_tokenizer(folder):
    """The word "w7" is token 7."""
    model = {"type": "WordLevel", "vocab": {f"w{number}": number for number in range(WORDS)}, "unk_token": "w0"}
    settings = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "WhitespaceSplit"}, "model": model}
    (folder / "tokenizer.json").write_text(json.dumps(settings))


def tiny_llama(folder, shards=1, outlier=0, **changes):
    """`outlier` is added to one channel of the residual stream by the first layer, and taken off by the last."""
    config = {
        "model_type": "llama",
        "vocab_size": WORDS,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 3,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 32,
        "tie_word_embeddings": False,
    } | changes
    width, hidden, rng = config["hidden_size"], config["intermediate_size"], np.random.default_rng(5)
    queries, keys = (config[name] * config["head_dim"] for name in ("num_attention_heads", "num_key_value_heads"))
    weights = {"model.embed_tokens.weight": rng.standard_normal((WORDS, width)), "model.norm.weight": np.ones(width)}
    if not config["tie_word_embeddings"]:
        weights["lm_head.weight"] = rng.standard_normal((WORDS, width))
    for layer in (f"model.layers.{number}" for number in range(config["num_hidden_layers"])):
        for name in ("input_layernorm", "post_attention_layernorm"):
            weights[f"{layer}.{name}.weight"] = rng.uniform(0.5, 1.5, width)
        for name, shape in {
            "self_attn.q": (queries, width),
            "self_attn.k": (keys, width),
            "self_attn.v": (keys, width),
            "self_attn.o": (width, queries),
            "mlp.gate": (hidden, width),
            "mlp.up": (hidden, width),
            "mlp.down": (width, hidden),
        }.items():
            weights[f"{layer}.{name}_proj.weight"] = rng.standard_normal(shape) * 1.5 / np.sqrt(shape[1])
            is_flagged = config.get("mlp_bias" if name.startswith("mlp") else "attention_bias")
            if is_flagged or (config["model_type"] == "qwen2" and name[-1] in "qkv"):
                weights[f"{layer}.{name}_proj.bias"] = rng.standard_normal(shape[0]) / 4
        for name in ("q", "k") if config["model_type"] == "qwen3" else ():
            weights[f"{layer}.self_attn.{name}_norm.weight"] = rng.uniform(0.5, 1.5, config["head_dim"])
    if outlier:
        weights["model.layers.0.mlp.down_proj.bias"][3] = outlier
        weights[f"{layer}.mlp.down_proj.bias"][3] = -outlier

    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_tokenizer(folder)
    files = {name: f"model{f'-{n % shards}' * (shards > 1)}.safetensors" for n, name in enumerate(weights)}
    for file in set(files.values()):
        part = {name: weights[name].astype(ml_dtypes.bfloat16) for name in weights if files[name] == file}
        safetensors.numpy.save_file(part, folder / file)
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    return folder


def edit_config(folder, edits):
    """A value of ... takes the field out."""
    path = folder / "config.json"
    config = json.loads(path.read_text()) | edits
    path.write_text(json.dumps({name: value for name, value in config.items() if value is not ...}))
    return str(folder)


def llama_1b(folder):
    """One with the shapes of Llama 3.2 1B. Its weights are windows of one random sequence, which is quick to draw."""
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(LLAMA_1B))
    save_tokenizer(folder)
    rng = np.random.default_rng(0)
    sequence = (0.02 * rng.standard_normal(10_000_019, np.float32)).astype(ml_dtypes.bfloat16)
    files = {}
    for number, (name, shape) in enumerate(read_config(str(folder)).shapes().items()):
        window = sequence[rng.integers(1 << 20) :]
        weight = np.ones(shape, np.float32) if len(shape) == 1 else np.resize(window, shape)
        files[name] = f"model-{number}.safetensors"
        safetensors.numpy.save_file({name: weight}, folder / files[name])
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    return folder
