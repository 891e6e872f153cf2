"""Small seeded checkpoints, as `transformers` itself saves them."""

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = 64
SIZES = {
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 96,
    "vocab_size": WORDS,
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
    """With a tokenizer of the words w0, w1..., saved as any model's own would be."""
    model.save_pretrained(folder, **options)
    words = Tokenizer(models.WordLevel({f"w{number}": number for number in range(WORDS)}, unk_token="w0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, chat_template=template).save_pretrained(folder)
    return folder


def greedy(model, prompt, count):
    ids = torch.tensor([prompt])
    answer = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False)
    return answer[0, len(prompt) :].tolist()


def logits(model, prompts):
    with torch.no_grad():
        return model(torch.tensor(prompts)).logits.float().numpy()
