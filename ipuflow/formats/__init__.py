"""File formats: packages, boot frames and profiles."""

from ipuflow.formats.messages import FormatError

__all__ = ["FormatError"]
