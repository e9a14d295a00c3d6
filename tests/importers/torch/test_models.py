"""Whole models, unmodified, in mixed precision on simulated tiles."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn
from torch_modules import ResNet18, Tagger, UNet, compared, cosine, with_statistics

import ipuflow as ipu

TEXT = "The quick brown fox jumps over the lazy dog, and then it runs off into the dark forest."


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers")


def check(module, tiles=None, **arguments):
    """Every output has a cosine above 0.999 with PyTorch's in float32. Means are taken off first, which is stricter."""
    graph = ipu.from_torch(module, (), arguments, dtype="float16")
    inputs = {name: tensor.numpy() for name, tensor in arguments.items()}
    result = ipu.Pipeline(graph, inputs, tiles=tiles).run(check=False)
    with torch.no_grad():
        expected = module(**arguments)
    for name, actual in result.outputs.items():
        wanted = (expected if name == "output" else expected[name]).numpy()
        similarity = cosine(*(values - values.mean(-1, np.float64, keepdims=True) for values in (actual, wanted)))
        print(f"{type(module).__name__} {name}: cosine {similarity:.6f}, {result.cycles:,} simulated cycles")
        assert similarity > 0.999
    products = [node for node in graph.traced().computation.nodes if node.op in ("matmul", "conv2d", "attention")]
    assert {graph.traced().computation.nodes[node.inputs[1]].dtype for node in products} == {"float16"}


def test_a_unet():
    check(with_statistics(UNet()), tiles=8, image=torch.randn(1, 3, 16, 16))


@pytest.mark.slow
def test_an_lstm():
    check(Tagger().eval(), tiles=4, tokens=torch.randint(50, (2, 9)))


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.LSTM(5, 6, 2, bias=False, bidirectional=True, proj_size=3),
        lambda: nn.GRU(5, 6, 2, batch_first=True),
        lambda: nn.RNN(5, 6, nonlinearity="relu", bidirectional=True),
        lambda: nn.LSTMCell(5, 6),
    ],
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_recurrent_layers(layer):
    module = layer()
    compared(module, torch.randn(4, 5) if isinstance(module, nn.LSTMCell) else torch.randn(3, 4, 5))


@pytest.mark.slow
def test_bert(transformers):
    name = "google-bert/bert-base-uncased"
    tokens = transformers.AutoTokenizer.from_pretrained(name)(TEXT, padding="max_length", max_length=32)
    check(transformers.AutoModel.from_pretrained(name), **tokens.convert_to_tensors("pt", prepend_batch_axis=True))


@pytest.mark.slow
def test_distilgpt2(transformers):
    name = "distilbert/distilgpt2"
    tokens = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt")
    check(transformers.AutoModelForCausalLM.from_pretrained(name), **tokens)


@pytest.mark.slow
def test_t5(transformers):
    name = "google-t5/t5-small"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(f"translate English to German: {TEXT}", return_tensors="pt")
    so_far = torch.tensor([[0, *tokenizer("Der schnelle braune Fuchs").input_ids]])
    check(transformers.AutoModelForSeq2SeqLM.from_pretrained(name), **tokens, decoder_input_ids=so_far)


@pytest.mark.slow
def test_whisper(transformers):
    name = "openai/whisper-tiny"
    chirp = 0.3 * np.sin(np.arange(80_000) ** 1.3 / 300)
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(name)
    features = extractor(chirp, sampling_rate=16_000, return_tensors="pt").input_features
    prompt = torch.tensor([[50258, 50259, 50359, 50363]])  # transcribe English, with no timestamps
    module = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    check(module, input_features=features, decoder_input_ids=prompt)


@pytest.mark.slow
def test_resnet18():
    """timm's weights, in a copy of its architecture, since timm itself needs torchvision."""
    download = pytest.importorskip("huggingface_hub").hf_hub_download
    load_file = pytest.importorskip("safetensors.torch").load_file
    module = ResNet18().eval()
    module.load_state_dict(load_file(download("timm/resnet18.a1_in1k", "model.safetensors")))
    check(module, x=torch.randn(1, 3, 224, 224))
