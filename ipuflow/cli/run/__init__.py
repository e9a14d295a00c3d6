"""The commands that run and explain pipelines."""
