"""A checkpoint's tokenizer, its chat template and its settings for generation, all as `transformers` reads them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tilewright.base.errors import Error, listing
from tilewright.frontend.checkpoints.location import Location, first_line

# What would change greedy decoding and is not followed, each with the value that changes nothing.
_NOT_FOLLOWED = {
    **dict.fromkeys(("bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "sequence_bias", "stop_strings")),
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "exponential_decay_length_penalty")),
    **dict.fromkeys(("no_repeat_ngram_size", "min_length", "min_new_tokens"), 0),
    **dict.fromkeys(("num_beams", "encoder_repetition_penalty", "guidance_scale"), 1),
}


@contextmanager
def _reading(what: str, help: str) -> Iterator[None]:
    try:
        yield
    except Exception as problem:  # the library has no one kind for a wrong file
        raise Error(f"transformers cannot {what}: {first_line(problem)}", help=help) from None


class Tokenizer:
    def __init__(self, location: Location) -> None:
        from transformers import AutoConfig, AutoTokenizer, GenerationConfig

        self._location, name = location, location.name
        with _reading(f"load the tokenizer of {location}", "save one beside the model, with `save_pretrained`"):
            self._own = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        with _reading(f"read the settings for generation of {location}", "mend its generation_config.json"):
            if location.file("generation_config.json"):
                settings = GenerationConfig.from_pretrained(name)
            else:
                settings = GenerationConfig.from_model_config(AutoConfig.from_pretrained(name, trust_remote_code=False))
            stops = settings.eos_token_id
            self.stops = set(map(int, [] if stops is None else stops if isinstance(stops, list) else [stops]))
            self.repetition_penalty = float(settings.repetition_penalty or 1)
        if ignored := [
            key for key, usual in _NOT_FOLLOWED.items() if getattr(settings, key, None) not in (usual, None)
        ]:
            message = f"the settings for generation of {location} have {listing(f'`{key}`' for key in ignored)}"
            raise Error(f"{message}, which greedy decoding does not follow", help="remove it in a copy of the folder")

    def encode(self, prompt: str, chat: bool) -> list[int]:
        """With `chat`, as a user's turn, if the model has a template for one."""
        with _reading(f"encode the prompt for {self._location}", "`--no-chat` leaves the chat template out"):
            if chat and self._own.chat_template:
                turns = [{"role": "user", "content": prompt}]
                encoded = self._own.apply_chat_template(turns, add_generation_prompt=True, return_dict=True)
            else:
                encoded = self._own(prompt)
            return list(encoded["input_ids"])

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._own.decode(list(tokens), skip_special_tokens=True))
