"""A package on a card, called with tensors."""

from ipuflow.session.loaded import Session, load

__all__ = ["Session", "load"]
