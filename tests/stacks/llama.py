"""A tiny Llama whose weights do not divide evenly among ranks, and its data."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from probeboard.collector import seed_all

BATCHES = torch.randint(101, (2, 12, 10), generator=torch.Generator().manual_seed(0))


def llama(**options):
    seed_all(0)
    sizes = {"hidden_size": 32, "intermediate_size": 47, "num_attention_heads": 4}
    config = LlamaConfig(vocab_size=101, num_hidden_layers=2, use_cache=False, **sizes, **options)
    return LlamaForCausalLM(config)
