"""Checks scripts against the real ttnn, in its own environment: `python real_ttnn.py FILE...` prints each fault.

A `.py` file is a script. Any other has lines that the stand-in logged: a tensor's spec, or a call with its arguments.
No device is opened, and no op runs.
"""

import ast
import functools
import inspect
import os
import re
import sys
from collections import Counter
from pathlib import Path

os.environ["TT_METAL_INSPECTOR"] = "0"

import numpy as np
import ttnn

checked = Counter()


class tensor:
    """Stands for any, in a logged call."""


def resolved(path):
    return functools.reduce(getattr, path.split("."), ttnn)


def split(text, separator):
    """Outside all brackets."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        parts += [""] if character == separator and not depth else []
        parts[-1] += character * (character != separator or depth > 0)
    return [part.strip() for part in parts if part.strip()]


def signatures(function):
    """Those of a compiled function are text, with the types as annotations. Some leave defaults to the manual."""
    function = getattr(function, "function", function)
    function = function.__init__ if inspect.isclass(function) else function
    if inspect.isfunction(function):
        yield inspect.signature(function)
        return
    for text, manual, *_ in getattr(function, "__nb_signature__", None) or type(function).__call__.__nb_signature__:
        parameters, kind = [], inspect.Parameter.POSITIONAL_OR_KEYWORD
        for part in split(text[text.index("(") + 1 : text.rindex(")")], ","):
            if part in ("*", "\\*"):
                kind = inspect.Parameter.KEYWORD_ONLY
            elif part not in ("self", "/"):
                name, types, default = re.fullmatch(r"(\w+): (.*?)( = .*)?", part).groups()
                default = default or re.search(rf"{name} \([\w.]+, optional\)", manual or "")
                parameters.append((name, kind, None if default else inspect.Parameter.empty, types))
        listed = [
            inspect.Parameter(name, kind, default=default, annotation=own) for name, kind, default, own in parameters
        ]
        yield inspect.Signature(listed, __validate_parameters__=False)


def suits(value, types):
    """Whether a value is of one of the types in an annotation."""

    def is_one(own):
        if inner := re.fullmatch(r"collections.abc.Sequence\[(.*)\]", own):
            return isinstance(value, list | tuple) and all(suits(each, inner[1]) for each in value)
        name, kind = own.rpartition(".")[2], "Tensor" if value is tensor else type(value).__name__
        return name == kind or (name, kind) in (("float", "int"), ("EltwiseUnaryWithParam", "UnaryWithParam"))

    return not isinstance(types, str) or any(map(is_one, split(types, "|")))


def require_overload(path, arguments, keywords, has_values):
    for signature in signatures(resolved(path)):
        try:
            bound = signature.bind(*arguments, **keywords).arguments
        except TypeError:
            continue
        if not has_values or all(suits(value, signature.parameters[name].annotation) for name, value in bound.items()):
            return
    raise TypeError(f"ttnn.{path} takes no such arguments")


def call(path, /, *arguments, **keywords):
    require_overload(path, arguments, keywords, has_values=True)
    checked["calls with their types"] += 1


def spec(shape, dtype, layout, memory):
    ttnn.TensorSpec(ttnn.Shape(shape), dtype, layout, memory.memory_layout, memory.shard_spec, memory.buffer_type)
    checked["tensor specs"] += 1


def check_node(node, script):
    source = ast.unparse(node.func if isinstance(node, ast.Call) else node)
    if not re.fullmatch(r"ttnn(\.\w+)+", source):
        return
    found = resolved(path := source.removeprefix("ttnn."))
    if isinstance(node, ast.Attribute):
        checked["names"] += 1
    elif inspect.isclass(found) and found is not ttnn.Tensor:
        eval(ast.unparse(node), script)
        checked["configs"] += 1
    else:
        require_overload(path, node.args, {each.arg: None for each in node.keywords}, has_values=False)
        checked["calls by keyword"] += 1


def check_host_copies(script):
    """Of the types that need no card to be tiled."""
    for dtype, layout in (
        (ttnn.float32, ttnn.TILE_LAYOUT),
        (ttnn.int32, ttnn.TILE_LAYOUT),
        (ttnn.bfloat16, ttnn.ROW_MAJOR_LAYOUT),
    ):
        array = np.arange(6 * 40).reshape(40, 6).T
        found = script["to_numpy"](script["on_host"](script["Entry"]("x", array, dtype, layout, None)))
        np.testing.assert_array_equal(found, array)


def checks(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix != ".py":
        yield from ((line, functools.partial(eval, line, globals())) for line in text.splitlines())
        return
    script = {"__name__": "script"}
    yield "the module", functools.partial(exec, text, script)
    yield "its copies to and from the host", functools.partial(check_host_copies, script)
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Call | ast.Attribute):
            yield f"line {node.lineno}", functools.partial(check_node, node, script)


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:]):
        for where, check in checks(path):
            try:
                check()
            except Exception as problem:
                print(f"fault: {path.name}, {where}: {str(problem).splitlines()[0]}")
    print("checked:", ", ".join(f"{count:,} {what}" for what, count in checked.items()))
