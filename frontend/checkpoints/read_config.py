"""A config.json as `transformers` understands it. It is also a script, and so imports nothing of ours."""

import gc
import json
import os
import sys
from typing import Any


def read_config(path: str) -> dict[str, Any]:
    """Its `fields` and those of its class's `defaults`, or else the `error`."""
    from transformers import AutoConfig, logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        config = AutoConfig.from_pretrained(path, trust_remote_code=False)
        found = {"fields": config.to_dict(), "defaults": type(config)().to_dict()}
        return dict(json.loads(json.dumps(found, default=str)))
    except Exception as problem:  # it has no one kind for a wrong config
        return {"error": " ".join(f"{problem}".split())}
    finally:
        logging.set_verbosity(verbosity)


if __name__ == "__main__":
    sys.modules["torch"] = None  # type: ignore[assignment]
    gc.disable()  # collecting, and cleaning up at the end, would be a quarter of its time
    print(json.dumps(read_config(sys.argv[1])), flush=True)
    os._exit(0)
