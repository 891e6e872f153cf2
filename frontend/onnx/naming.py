"""Names for the values of an imported model, and keys for the constants that the importer computed."""

import re
from collections.abc import Mapping
from urllib.parse import parse_qsl, quote, urlencode

from onnx import NodeProto

FOLDED = "folded:"


def printable(name: str) -> str:
    """The name, less what a name in backticks cannot hold."""
    return re.sub(r"[`\r\n]", "_", name) or "_"


def dotted(name: str) -> str:
    """`/layer.0/query/MatMul_output_0` becomes `layer.0.query.MatMul`, so that its endings serve in pins."""
    return ".".join(re.findall(r"\w+", name.removesuffix("_output_0"), re.ASCII)) or "value"


def stem_of(node: NodeProto) -> str:
    # PyTorch's newer exporter numbers its values, and records the modules around each node apart.
    scopes = next((entry.value for entry in node.metadata_props if entry.key == "namespace"), "").split("/")
    if len(scopes) > 2:
        return dotted(f"{scopes[-2].partition(':')[0]}.{node.op_type}")
    output = next(filter(None, node.output), "")
    return dotted(output if re.search("[A-Za-z]", output) else node.name or f"{node.op_type}_{output}")


def label_of(node: NodeProto) -> str:
    return f"`{node.name or next(filter(None, node.output), '')}`"


def folded_key(name: str, dims: Mapping[str, int]) -> str:
    """The key holds all that is needed to compute the constant again from the model."""
    key = f"{FOLDED}{quote(name)}"
    return f"{key}?{urlencode(dims)}" if dims else key


def dims_of(key: str) -> dict[str, int]:
    """The dims that `folded_key` was given."""
    return {name: int(value) for name, value in parse_qsl(key.partition("?")[2])}
