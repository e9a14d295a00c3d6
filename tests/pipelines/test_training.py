"""The two examples of training. Each has its own check."""

import json

import pytest
from helpers import ROOT
from matplotlib.image import imread

pytestmark = pytest.mark.slow


def test_the_digits_are_learnt(project):
    run = project.ipuflow("run", ROOT / "pipelines/train_digits.py", "--json")
    assert json.loads(run.stdout)["check"]["passed"]
    assert imread(project.folder / "loss.png").std() > 0


def test_an_encoder_is_fine_tuned_and_agrees_with_pytorch(project):
    transformers = pytest.importorskip("transformers")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "wonderful", "joy", "well", "gladly", "cold", "pain", "late"]
    transformers.BertTokenizer({word: number for number, word in enumerate(words)}).save_pretrained(project.folder)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2}
    transformers.set_seed(0)
    transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **sizes)).save_pretrained(project.folder)
    settings = f"--set=model={project.folder}", "--set=layers=1", "--set=tiles=2"
    run = project.ipuflow("run", ROOT / "pipelines/train_encoder.py", "--json", *settings)
    assert json.loads(run.stdout)["check"]["passed"]
