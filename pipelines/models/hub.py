"""The configuration and the weights of a model that the transformers library has saved."""

import ipuflow as ipu
from ipuflow.llm.hub import model_file, read_json


def load_config(model):
    """The file's path, and its settings. `model` is a folder, or a name on Hugging Face."""
    path = model_file(model, "config.json")
    return path, read_json(path)


def load_weights(model):
    """The file's path, and its arrays by name."""
    import safetensors.numpy

    path = model_file(model, "model.safetensors")
    try:
        return path, safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, OSError, TypeError, AttributeError) as error:
        raise ipu.Error(f"{path} cannot be read as safetensors ({error}); fetch it again") from None
