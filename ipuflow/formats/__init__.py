"""File formats: packages, images, manifests, boot frames, profiles, and the SDK's containers."""

from ipuflow.formats.ipuimg import read_ipuimg
from ipuflow.formats.messages import FormatError

__all__ = ["FormatError", "read_ipuimg"]
