"""The command that generates text."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from tilewright.base.errors import Error, plain
from tilewright.cli import options
from tilewright.cli.groups import with_groups
from tilewright.cli.terminal import print_json, progress_bar, say
from tilewright.compiling.compiler import Program, compile_graph
from tilewright.frontend.data.binding import load_data
from tilewright.frontend.data.numpy_files import OUTPUTS, write_outputs
from tilewright.frontend.graph.ir import Graph
from tilewright.generation import Generation
from tilewright.runtime.profile.twp import PROFILE


@with_groups
def generate_command(
    *,
    given: options.Running,
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="A user's turn in a chat.", show_default=False)],
    tokens: Annotated[int, typer.Option(metavar="N", help="The most to generate.")] = 32,
    no_chat: Annotated[bool, typer.Option("--no-chat", help="Continue the prompt, with no chat template.")] = False,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE.twp", help="Save the last run's profile.")
    ] = None,
    save_outputs: Annotated[Path | None, typer.Option(metavar="FILE.npz", help="Write the last run's logits.")] = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Answer a prompt with a checkpoint, greedily, on a simulated machine."""
    if given.timing_only and save_outputs:
        raise Error("a timing-only run has no outputs to save", help="drop --timing-only or --save-outputs")
    job, saving = given.job(), given.saving(())
    profile = saving.named(PROFILE, output) if output else None
    arrays = saving.named(OUTPUTS, save_outputs) if save_outputs else None

    def compile(graph: Graph) -> Program:
        with given.saving_misfits(graph), progress_bar() as progress:
            return compile_graph(graph, job.machine, job.constraints, given.effort, progress)

    loading, data = job.graph.loading, load_data(given.files) if given.files else None
    arguments = (tokens, not no_chat, loading.dims, loading.types, compile, data, given.seed)
    generation = Generation(given.model, [prompt], *arguments)
    if given.timing_only:
        generation.time()
    else:
        for piece in generation:
            if not as_json:
                print(plain(piece), end="", flush=True)
    assert generation.result
    paths = profile.save(generation.result.profile.write) if profile else []
    if arrays:
        arrays.save(partial(write_outputs, generation.result.outputs))
    first, rate, asked = generation.first_token_seconds, generation.tokens_per_second, generation.answers[0].prompt
    if as_json:
        report = {"text": generation.text, "tokens": generation.tokens, "prompt_tokens": asked}
        print_json(report | {"first_token_seconds": first, "tokens_per_second": rate})
        return
    print(end="" if given.timing_only else "\n\n")
    later = f", then {rate:,.1f} tokens per second" if rate else ""
    say(f"Simulated on {job.machine.name}, without the host's copies: {first * 1e3:.3g} ms to the first token{later}.")
    if verbose:
        say(f"The prompt's tokens: {asked}. The new ones: {generation.tokens}.")
    for path in paths:
        say(f"The last run's profile is saved as {path}")
