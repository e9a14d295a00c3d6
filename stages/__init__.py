"""The stages of a build and a run, one to a module, and the `Pipeline` that joins them.

A stage's key covers all that its module imports, so each module imports only what its stage needs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submodules=["baremetal"])
