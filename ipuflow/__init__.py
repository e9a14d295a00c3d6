"""An open compiler, simulator and driver for the Graphcore IPU21. Each name is imported when it is first used."""

import lazy_loader

from ipuflow.base import sources  # noqa: F401  (it must know when the first of our code was loaded)

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
