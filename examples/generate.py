"""Streams an answer from a simulated machine. `tilewright generate` is the same, with all the options.

pip install '.[generate]'
python examples/generate.py "Why is the sky blue?"
"""

import argparse
import sys

import tilewright as tw

parser = argparse.ArgumentParser()
parser.add_argument("prompt")
parser.add_argument("--model", default="hf:HuggingFaceTB/SmolLM2-135M-Instruct", help="a folder, or hf:ORG/NAME")
parser.add_argument("--machine", default="ipu21")
parser.add_argument("--tokens", type=int, default=32)
options = parser.parse_args()

try:
    generation = tw.generate(options.model, options.prompt, options.machine, tokens=options.tokens)
    for piece in generation:
        print(piece, end="", flush=True)
except tw.Error as problem:
    sys.exit(f"error: {problem}")
print(f"\n\nSimulated: {generation.first_token_seconds * 1e3:.2f} ms to the first token.")
