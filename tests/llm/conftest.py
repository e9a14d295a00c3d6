import pytest


@pytest.fixture(scope="session")
def transformers():
    return pytest.importorskip("transformers", reason="needs transformers; see the extra `reference` in pyproject.toml")


@pytest.fixture(scope="session")
def their_logits(transformers):
    """Those of transformers, in FP32, for the token after each of `tokens`."""
    import torch

    def logits(model, tokens):
        module = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
        with torch.no_grad():
            return module(torch.tensor([tokens])).logits[0].numpy()

    return logits
