"""The simulator. It executes machine code, and knows nothing of what the code was compiled from.

`Chip` and `Tile` need the assembler, and so are imported when they are first used.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
