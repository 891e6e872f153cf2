"""From the `[fabric]` of a machine file to a fabric of its kind. Every file of this folder may define one."""

from collections.abc import Mapping
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

import msgspec

from tilewright.base.errors import listing
from tilewright.machine import fabrics
from tilewright.machine.fabrics.protocol import FabricTable

for _file in iter_modules(fabrics.__path__):
    import_module(f"{fabrics.__name__}.{_file.name}")


def read_fabric(protocol: type, fields: Any) -> FabricTable:
    """A hook for msgspec, which does not know the protocol."""
    kinds = dict(FabricTable.kinds())
    if not isinstance(fields, Mapping) or not isinstance(kind := fields.get("kind"), str) or kind not in kinds:
        raise ValueError(f"Expected a table whose `kind` is one of {listing(kinds)}")
    try:
        return msgspec.convert(fields, kinds[kind])
    except msgspec.ValidationError as problem:
        text = str(problem)
        raise msgspec.ValidationError(
            text.replace("$.", "$.fabric.") if "$." in text else f"{text} - at `$.fabric`"
        ) from None
