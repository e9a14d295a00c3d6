"""Optimisers, which update a graph's parameters on the chip. Their keywords, defaults and results are PyTorch's."""

from ipuflow.optim.algorithms import SGD, Adam, AdamW
from ipuflow.optim.loss_scale import LossScale
from ipuflow.optim.optimizer import Optimizer, StepReport

__all__ = ["SGD", "Adam", "AdamW", "LossScale", "Optimizer", "StepReport"]
