"""A model's files, from a folder or from Hugging Face."""

import json
import re
from pathlib import Path

import ipuflow as ipu

try:
    import huggingface_hub
    import tokenizers
except ImportError as error:
    raise ipu.Error(f'the models need {error.name}; in the checkout, run: pip install ".[models]"') from None


def model_file(model, *names):
    """The first of `names` that `model` has. That is a folder, or a repository, which is downloaded on first use."""
    folder, wanted = Path(model).expanduser(), " or ".join(names)
    if folder.is_dir():
        found = next((folder / name for name in names if (folder / name).is_file()), None)
        if not found:
            raise ipu.Error(f"the folder {model} has no {wanted}; copy that into it, or name another with --set model=")
        return found
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model):
        raise ipu.Error(f'"{model}" is neither a folder nor an OWNER/NAME on Hugging Face; change --set model=')
    for name in names:
        if isinstance(cached := huggingface_hub.try_to_load_from_cache(model, name), str):
            return Path(cached)
    for name in names:
        try:
            return Path(huggingface_hub.hf_hub_download(model, name))
        except Exception as error:  # the hub's own, its HTTP client's, or the disk's
            cause = str(error).strip().partition("\n")[0]
    raise ipu.Error(f"cannot download {wanted} of {model} ({cause}); give a folder that has it, as --set model=FOLDER")


def read_json(path):
    try:
        value = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ipu.Error(f"{path} is not valid JSON ({error}); fetch it again") from None
    if not isinstance(value, dict):
        raise ipu.Error(f"{path} must hold a JSON object; fetch it again")
    return value


def load_tokenizer(model):
    """One that neither pads nor truncates."""
    path = model_file(model, "tokenizer.json")
    settings = read_json(path) | {"padding": None, "truncation": None}
    try:
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps(settings))
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # a step since tokenizers 1.0
    except Exception as error:  # it raises no narrower kind
        raise ipu.Error(f"{path} is not a tokenizer ({error}); fetch it again") from None
