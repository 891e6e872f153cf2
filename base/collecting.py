"""A search or an import keeps most of the objects that it makes. Scanning them for garbage again and again is slow."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

WORTH_SKIPPING = 20_000  # new objects


@contextmanager
def without_collections() -> Iterator[None]:
    was_enabled, before = gc.isenabled(), gc.get_count()[0]
    gc.disable()
    try:
        yield
    finally:
        if gc.get_count()[0] - before > WORTH_SKIPPING and not gc.get_freeze_count():
            # This moves them to the oldest generation, which spares the scans on their way there.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
