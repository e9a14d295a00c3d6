"""Chat templates, streamed text and sampling."""

import json

import numpy as np
import pytest
import tokenizers
from llama_models import save_tokenizer

import ipuflow as ipu
from ipuflow.llm.text import Tokenizer, chat_text

TEMPLATE = """\
{{ bos_token }}
{% for message in messages %}
    {% if tools is not none %}{{ raise_exception("no tools") }}{% endif %}
    w1 {{ message.content }} {{ message | tojson }}
    {% break %}
{% endfor %}
{% if add_generation_prompt %} w2 {{ eos_token }}{% endif %}
"""
SPECIAL = {"bos_token": "w3", "eos_token": {"__type": "AddedToken", "content": "w4"}}


@pytest.mark.parametrize(
    ("in_config", "in_file"),
    [
        (TEMPLATE, None),
        ("w9", TEMPLATE),
        ([{"name": "tool_use", "template": "w9"}, {"name": "default", "template": TEMPLATE}], None),
    ],
    ids=["config", "file", "list"],
)
def test_the_chat_template_is_applied_as_transformers_does(transformers, tmp_path, in_config, in_file):
    save_tokenizer(tmp_path)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(SPECIAL | {"chat_template": in_config}))
    if in_file:
        (tmp_path / "chat_template.jinja").write_text(in_file)
    theirs = transformers.PreTrainedTokenizerFast.from_pretrained(tmp_path)
    messages = [{"role": "user", "content": "w7 <é> {{ w8 }}"}]
    text = theirs.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    assert chat_text(str(tmp_path), messages) == text
    tokens = Tokenizer(str(tmp_path)).encode(messages[0]["content"], chat=True)
    assert tokens[:3] + tokens[-2:] == [3, 1, 7, 2, 4]


@pytest.mark.parametrize(
    ("template", "message"),
    [(None, 'has no "chat_template"'), ("{{ raise_exception('no') }}", r"failed \(no\)"), ("{% if", "failed")],
)
def test_a_template_that_cannot_be_applied_is_refused(tmp_path, template, message):
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    with pytest.raises(ipu.Error, match=message):
        chat_text(str(tmp_path), [])


def test_a_character_of_several_tokens_is_streamed_whole(tmp_path):
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    bytewise = tokenizers.Tokenizer(tokenizers.models.BPE({letter: n for n, letter in enumerate(alphabet)}, []))
    bytewise.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    bytewise.decoder = tokenizers.decoders.ByteLevel()
    bytewise.save(str(tmp_path / "tokenizer.json"))
    tokenizer = Tokenizer(str(tmp_path))
    tokens = tokenizer.encode("a€b€")
    assert list(tokenizer.stream(tokens[:-1])) == ["a", "€", "b", "\N{REPLACEMENT CHARACTER}"]


@pytest.mark.parametrize(("temperature", "top_k", "top_p"), [(0.7, None, 1), (2, 5, 1), (1, None, 0.6), (3, 20, 0.5)])
def test_the_probabilities_are_those_of_transformers(transformers, rng, temperature, top_k, top_p):
    import torch

    logits = 2 * rng.standard_normal(200).astype(np.float32)
    scores = transformers.TemperatureLogitsWarper(float(temperature))(None, torch.tensor(logits[None]))
    scores = transformers.TopKLogitsWarper(top_k or 200)(None, scores)
    scores = transformers.TopPLogitsWarper(top_p)(None, scores)
    ours = ipu.llm.Sampling(temperature, top_k, top_p).probabilities(logits)
    np.testing.assert_allclose(ours, scores.softmax(-1)[0], atol=1e-6)


@pytest.mark.parametrize(
    "wrong", [{"temperature": np.nan}, {"temperature": -1}, {"top_k": 0}, {"top_p": 0}, {"seed": -1}]
)
def test_wrong_sampling_is_refused(wrong):
    with pytest.raises(ipu.Error, match="must be"):
        ipu.llm.Sampling(**wrong)
