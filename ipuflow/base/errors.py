"""The root of every error that ipuflow raises on purpose."""


class Error(Exception):
    """A problem that the user can act on. Its text names the place, the cause and the fix."""
