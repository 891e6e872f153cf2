"""Small seeded checkpoints, as `transformers` itself saves them."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

SIZES = {
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 96,
    "vocab_size": 256,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "rms_norm_eps": 3e-3,
    "rope_theta": 120.5,
    "bos_token_id": None,
    "eos_token_id": None,
}


def seeded_model(family, **changes):
    """Its biases and norms are random too, so that a missing one shows."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES | changes)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for name, weight in model.named_parameters():
        weight.data = torch.randn_like(weight) * 0.2 + ("norm" in name)
    return model


def save(model, folder, template=None, **options):
    """With a tokenizer that has a token for each byte."""
    model.save_pretrained(folder, **options)
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    own = Tokenizer(models.BPE({letter: number for number, letter in enumerate(letters)}, []))
    own.pre_tokenizer, own.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    transformers.PreTrainedTokenizerFast(tokenizer_object=own, chat_template=template).save_pretrained(folder)
    return folder


def greedy(model, prompt, count):
    ids = torch.tensor([prompt])
    answer = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False)
    return answer[0, len(prompt) :].tolist()


def logits(model, prompts):
    with torch.no_grad():
        return model(torch.tensor(prompts)).logits.float().numpy()
