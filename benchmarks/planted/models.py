"""Builds float32 models from a seed, each with its loss on a batch."""

import math
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.planted.networks import CLASSES, HEADS, HIDDEN, VOCABULARY

BATCH, LENGTH = 2, 16
TEXT = (
    "The ferry left the harbour before dawn, and by the time the sun had cleared the hills the "
    "passengers could no longer see the town. A boy counted gulls from the rail while his sister "
    "read aloud from a book about volcanoes. In the engine room two mechanics argued over a valve "
    "that had been leaking since March, though neither of them had ordered the part. At noon the "
    "captain announced that a storm lay ahead, and that they would wait for it to pass behind an "
    "island where nobody had lived for sixty years."
)
_SMALL = {
    **dict.fromkeys(("intermediate_size", "ffn_dim", "d_ff", "hidden_dim", "n_inner"), 64),
    **dict.fromkeys(("encoder_ffn_dim", "decoder_ffn_dim", "max_position_embeddings"), 64),
    **dict.fromkeys(("moe_intermediate_size", "shared_expert_intermediate_size"), 32),
    **dict.fromkeys(("embedding_size", "word_embed_proj_dim", "pooler_hidden_size"), HIDDEN),
    **dict.fromkeys(("num_hidden_layers", "decoder_layers", "num_decoder_layers"), 2),
    **dict.fromkeys(("num_experts", "num_local_experts", "decoder_attention_heads"), HEADS),
    **dict.fromkeys(("num_key_value_heads", "num_experts_per_tok"), 2),
    **dict.fromkeys(("head_dim", "d_kv"), 8),
    "rotary_dim": 4,
    "decoder_start_token_id": 1,
}


class Built(NamedTuple):
    model: nn.Module
    loss: Callable[[int], torch.Tensor]  # of a step's batch


Architecture = Callable[[int], Built]


def generator(*names: object) -> torch.Generator:
    return torch.Generator().manual_seed(zlib.crc32(repr(names).encode()))


@torch.no_grad()
def _initialised(model: nn.Module, seed: int) -> nn.Module:
    """At the scales of trained weights: the default ones make attention flat."""
    for path, module in model.named_modules():
        for name, weight in module.named_parameters(recurse=False):
            noise = torch.randn(weight.shape, generator=generator(seed, path, name))
            if isinstance(module, nn.Embedding):
                weight.copy_(0.02 * noise)
            elif weight.ndim == 1:
                weight.copy_(0.1 * noise + (name == "weight"))
            else:
                weight.copy_(noise / math.sqrt(weight[0].numel() if weight.ndim > 3 else HIDDEN))
    return model


def tokens_of(seed: int, step: int, length: int = LENGTH) -> torch.Tensor:
    return torch.randint(3, VOCABULARY, (BATCH, length), generator=generator(seed, step))


def _next_token_loss(logits: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    return F.cross_entropy(logits.float().flatten(0, 1), tokens.roll(-1, 1).flatten())


def _image_loss(model: nn.Module, seed: int, size: int, step: int) -> torch.Tensor:
    coarse = torch.randn(4, 3, size // 2, size // 2, generator=generator(seed, step))
    scores = model(F.interpolate(coarse, size, mode="bilinear").to(next(model.parameters()).dtype))
    labels = torch.randint(CLASSES, (4,), generator=generator(seed, step, "labels"))
    return F.cross_entropy(getattr(scores, "logits", scores).float(), labels)


def _text_loss(model: Any, tokens: torch.Tensor) -> torch.Tensor:
    inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
    inputs["attention_mask"][1, -3:] = 0
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = tokens = tokens[:, :12].contiguous()
    if model.config.model_type == "llama":  # deep into a long context
        inputs["position_ids"] = 1000 + torch.arange(tokens.shape[1]).expand_as(tokens)
    output = model(**inputs)
    if "logits" in output:
        return _next_token_loss(output.logits, tokens)
    first, second = output.last_hidden_state.float().mean(1)
    return F.cosine_similarity(first, second, dim=0)


def classifier(network: Callable[[], nn.Module], size: int, seed: int) -> Built:
    model = _without_dropout(_initialised(network(), seed))
    return Built(model, partial(_image_loss, model, seed, size))


def _without_dropout(model: nn.Module) -> nn.Module:
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.eval()
    return model


def tagger(network: Callable[[], nn.Module], length: int, seed: int) -> Built:
    model = _without_dropout(_initialised(network(), seed))

    def loss(step: int) -> torch.Tensor:
        tokens = tokens_of(seed, step, length)
        return _next_token_loss(model(tokens), tokens)

    return Built(model, loss)


def transformer(family: str, head: str, seed: int, **sizes: object) -> Built:
    import transformers

    sizes = {"hidden_size": HIDDEN, "num_attention_heads": HEADS, "num_hidden_layers": 3} | sizes
    tokens = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0, "vocab_size": VOCABULARY}
    config = transformers.AutoConfig.for_model(family, use_cache=False, **tokens, **sizes)
    factory = getattr(transformers, f"AutoModelFor{head}")
    model = _initialised(factory.from_config(config, attn_implementation="eager"), seed).eval()
    if head == "ImageClassification":
        return Built(model, partial(_image_loss, model, seed, 16))
    return Built(model, lambda step: _text_loss(model, tokens_of(seed, step)))


def shrunk(family: str, head: str, seed: int, **sizes: object) -> Built:
    """Any of transformers' families, with those of the small sizes that it has a name for."""
    import transformers

    usual = transformers.AutoConfig.for_model(family)
    known = {name: size for name, size in _SMALL.items() if name in vars(usual)}
    return transformer(family, head, seed, **known | sizes)


def pretrained(name: str, head: str, seed: int) -> Built:
    import transformers

    factory = getattr(transformers, f"AutoModel{head}")
    model = factory.from_pretrained(name, dtype=torch.float32, attn_implementation="eager")
    model.config.use_cache = False
    if head == "ForImageClassification":
        return Built(model, partial(_image_loss, model, seed, 64))
    text = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids[0]
    batches = text.unfold(0, BATCH * LENGTH, 7).reshape(-1, BATCH, LENGTH)
    return Built(model, lambda step: _text_loss(model, batches[(seed + step) % len(batches)]))
