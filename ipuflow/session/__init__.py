"""A package on a card, called with tensors."""

from ipuflow.session.session import Session, load

__all__ = ["Session", "load"]
