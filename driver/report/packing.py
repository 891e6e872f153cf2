"""Integer columns in a form that a browser unpacks quickly. `data.js` is the reader."""

import base64
import gzip
from typing import Any

import numpy as np

from tilewright.runtime.timing.spans import Columns


def pack(columns: Columns) -> dict[str, Any]:
    """Each column is stored above its least value, one byte plane after another, which gzip shrinks well."""
    layout, planes = [], []
    for name, column in columns.items():
        least, most = (int(column.min()), int(column.max())) if len(column) else (0, 0)
        width = ((most - least).bit_length() + 7) // 8
        digits = (column - least).astype("<u8").view(np.uint8).reshape(-1, 8)
        planes.append(digits[:, :width].T.tobytes())
        layout.append({"name": name, "length": len(column), "least": least, "most": most, "width": width})
    packed = gzip.compress(b"".join(planes), compresslevel=3, mtime=0)
    return {"layout": layout, "gzip": base64.b64encode(packed).decode()}
