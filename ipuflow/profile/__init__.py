"""Profiles, from the cycle stamps that a program writes itself."""

from ipuflow.profile.tables import Profile

__all__ = ["Profile"]
