"""A model's files, from a folder or from Hugging Face."""

import json
import re
from pathlib import Path

import ipuflow as ipu

try:
    import huggingface_hub
    import tokenizers
    from huggingface_hub import constants, errors
    from huggingface_hub.file_download import repo_folder_name
except ImportError as error:
    raise ipu.Error(f'the models need {error.name}; in the checkout, run: pip install ".[models]"') from None


class MissingFileError(ipu.Error):
    """A model has no file of the name that was asked for."""


def model_file(model, *names):
    """The first of `names` that `model` has. That is a folder, or a repository, which is downloaded on first use."""
    folder = Path(model).expanduser()
    if not folder.is_dir() and not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model):
        raise ipu.Error(f'"{model}" is neither a folder nor an OWNER/NAME on Hugging Face; change --set model=')
    for name in names:
        path = folder / name if folder.is_dir() else _downloaded(model, name)
        if path and path.is_file():
            return path
    raise MissingFileError(f"{model} has no {' or '.join(names)}; give a folder that has it, as --set model=FOLDER")


def _downloaded(repository, name):
    """A file of a repository, or None if it has no such file.

    All of a model's files must come from one commit. The cache remembers the commit of the first that was fetched,
    so each later one is asked for at that commit, and one that is already here needs no network.
    """
    folder = Path(constants.HF_HUB_CACHE, repo_folder_name(repo_id=repository, repo_type="model"))
    remembered = folder / "refs" / "main"
    commit = remembered.read_text().strip() if remembered.is_file() else None
    cached = huggingface_hub.try_to_load_from_cache(repository, name, revision=commit)
    if cached is not None:  # anything but a path says that the file is known not to exist
        return Path(cached) if isinstance(cached, str) else None
    try:
        return Path(huggingface_hub.hf_hub_download(repository, name, revision=commit))
    except Exception as error:  # the hub's own, its HTTP client's, or the disk's
        if isinstance(error, errors.EntryNotFoundError) and not isinstance(error, errors.LocalEntryNotFoundError):
            return None
        cause = str(error).strip().partition("\n")[0]
        raise ipu.Error(
            f"cannot download {name} of {repository} ({cause}); try again, or give a folder, as --set model=FOLDER"
        ) from None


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
