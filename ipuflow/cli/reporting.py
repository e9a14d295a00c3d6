"""How a command ends on an error or on Ctrl-C, and how it shows warnings."""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from ipuflow.base.errors import Error
from ipuflow.cli.display import show


@contextlib.contextmanager
def reporting() -> Iterator[None]:
    """Errors and warnings become plain lines on standard error."""
    with warnings.catch_warnings():
        usual = warnings.showwarning

        def show_warning(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
            if category.__module__.startswith("ipuflow."):
                show(f"warning: {message}", file=sys.stderr)
            else:
                usual(message, category, *where, **more)

        warnings.showwarning = show_warning
        try:
            yield
        except (Error, MemoryError) as error:
            show(
                f"error: {str(error) or 'this machine is out of memory; try fewer tiles or smaller tensors'}",
                file=sys.stderr,
            )
            raise SystemExit(1) from None
        except KeyboardInterrupt:
            _stop_at_once()


def _stop_at_once() -> None:
    """A normal exit would wait for the stages under way. Every write is atomic, so none of them needs to finish."""
    kept = "; the stages that finished are kept" if "ipuflow.cache.executor" in sys.modules else ""
    print(f"interrupted{kept}", file=sys.stderr, flush=True)
    if linux := sys.modules.get("ipuflow.driver.linux"):
        linux.abandon_cards()
    if snapshots := sys.modules.get("ipuflow.cache.snapshots"):
        snapshots.discard_snapshots()
    os._exit(130)
