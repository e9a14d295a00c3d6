"""Profiles, from the cycle stamps that a program writes itself."""

from ipuflow.profile.profile import Profile

__all__ = ["Profile"]
