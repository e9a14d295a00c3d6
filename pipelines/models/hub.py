"""The examples fetch their models' files as `ipuflow generate` does."""

from ipuflow.llm.hub import load_tokenizer, model_file, read_json

__all__ = ["load_tokenizer", "model_file", "read_json"]
