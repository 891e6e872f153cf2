"""Fills in the fields that a profile was saved without, because they were added later."""

from msgspec.structs import replace

from tilewright.base.contents import Content
from tilewright.runtime.profile.manifest import BufferRecord, Manifest


def migrate(manifest: Manifest) -> Manifest:
    if any(buffer.holds for buffer in manifest.buffers):
        return manifest
    return replace(manifest, buffers=tuple(replace(buffer, holds=_content(buffer)) for buffer in manifest.buffers))


def _content(buffer: BufferRecord) -> Content | None:
    """The first release named a copy `VALUE for READER`, and what it passed through `VALUE for READER, PURPOSE`."""
    if buffer.role in ("constant", "input"):
        return Content(buffer.name, "stored")
    value, is_copy, reader = buffer.name.partition(" for ")
    return Content(value, "copy") if is_copy and ", " not in reader else None
