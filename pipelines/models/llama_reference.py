"""A Llama in plain FP32 NumPy, on the whole sequence at once. It shares no arithmetic with the graph."""

import numpy as np


def reference_logits(config, weights, tokens, first=0):
    """For the token after each of `tokens[first:]`."""

    def dense(name, x):
        return x @ weights[f"{name}.weight"].astype(np.float32).T + np.float32(weights.get(f"{name}.bias", 0))

    def norm(name, x):
        scale = weights[f"{name}.weight"].astype(np.float32)
        return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + np.float32(config.eps)) * scale

    def heads(name, x):
        split = dense(name, x).reshape(len(tokens), -1, config.head_width).swapaxes(0, 1)
        return np.repeat(split, config.heads // len(split), axis=0)

    def rotated(x):
        real, imaginary = np.split(x, 2, axis=-1)
        turned = (real + 1j * imaginary) * np.exp(1j * np.outer(range(len(tokens)), config.rotary.frequencies))
        return (config.rotary.gain * np.concatenate([turned.real, turned.imag], axis=-1)).astype(np.float32)

    x = weights["model.embed_tokens.weight"][list(tokens)].astype(np.float32)
    for layer in (f"model.layers.{number}" for number in range(config.layers)):
        h = norm(f"{layer}.input_layernorm", x)
        q, k, v = (heads(f"{layer}.self_attn.{name}_proj", h) for name in "qkv")
        if config.norms_heads:
            q = norm(f"{layer}.self_attn.q_norm", q)
            k = norm(f"{layer}.self_attn.k_norm", k)
        scores = np.where(np.tri(len(tokens)), rotated(q) @ rotated(k).mT * config.head_width**-0.5, -np.inf)
        shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
        mixed = shares / shares.sum(axis=-1, keepdims=True) @ v
        x = x + dense(f"{layer}.self_attn.o_proj", mixed.swapaxes(0, 1).reshape(len(tokens), -1))

        h = norm(f"{layer}.post_attention_layernorm", x)
        gate, up = dense(f"{layer}.mlp.gate_proj", h), dense(f"{layer}.mlp.up_proj", h)
        x = x + dense(f"{layer}.mlp.down_proj", gate * (1 + np.tanh(gate / 2)) / 2 * up)
    return dense("lm_head" if "lm_head.weight" in weights else "model.embed_tokens", norm("model.norm", x[first:]))
