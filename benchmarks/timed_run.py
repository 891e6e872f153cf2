"""Compiles and times an example on wse2, and prints what that took: timed_run.py EXAMPLES NAME N TILES RECIPE.

The release's Python runs it too, so it keeps to the public functions.
"""

import json
import resource
import sys
import time
from pathlib import Path

import tilewright as tw

examples, name, n, tiles, recipe = Path(sys.argv[1]), *sys.argv[2:]
graph, machine = tw.load(examples / f"{name}.tw", {"N": int(n)}), tw.load_machine("wse2", tiles)
began = time.perf_counter()
tw.run(tw.compile(graph, machine, recipe=examples / recipe if recipe else None), timing_only=True)
memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
print(json.dumps({"seconds": time.perf_counter() - began, "gb": memory}))
