"""Each architecture, as a function from a seed to a float32 model and its loss on a batch."""

import math
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.planted import networks
from benchmarks.planted.networks import CLASSES, HEADS, HIDDEN, VOCABULARY

BATCH, LENGTH = 2, 16
_TEXT = (
    "The ferry left the harbour before dawn, and by the time the sun had cleared the hills the "
    "passengers could no longer see the town. A boy counted gulls from the rail while his sister "
    "read aloud from a book about volcanoes. In the engine room two mechanics argued over a valve "
    "that had been leaking since March, though neither of them had ordered the part. At noon the "
    "captain announced that a storm lay ahead, and that they would wait for it to pass behind an "
    "island where nobody had lived for sixty years."
)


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


def _tokens(seed: int, step: int, length: int = LENGTH) -> torch.Tensor:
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


def _conv_net(seed: int) -> Built:
    model = _initialised(networks.ConvNet(), seed)
    return Built(model, partial(_image_loss, model, seed, 12))


def _tagger(network: Callable[[], nn.Module], length: int, seed: int) -> Built:
    model = _initialised(network(), seed)

    def loss(step: int) -> torch.Tensor:
        tokens = _tokens(seed, step, length)
        return _next_token_loss(model(tokens), tokens)

    return Built(model, loss)


def _transformer(family: str, head: str, seed: int, **sizes: object) -> Built:
    import transformers

    sizes = {"hidden_size": HIDDEN, "num_attention_heads": HEADS, "num_hidden_layers": 3} | sizes
    tokens = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0, "vocab_size": VOCABULARY}
    config = transformers.AutoConfig.for_model(family, use_cache=False, **tokens, **sizes)
    factory = getattr(transformers, f"AutoModelFor{head}")
    model = _initialised(factory.from_config(config, attn_implementation="eager"), seed).eval()
    if head == "ImageClassification":
        return Built(model, partial(_image_loss, model, seed, 16))
    return Built(model, lambda step: _text_loss(model, _tokens(seed, step)))


def _llama_with_blank_token(seed: int) -> Built:
    built = ARCHITECTURES["llama"](seed)
    built.model.get_submodule("model.embed_tokens").weight.data[_tokens(seed, 0)[0, 5]] = 0
    return built


def _gpt2_with_outlier(seed: int) -> Built:
    """One channel is beyond the range of float16."""
    built = ARCHITECTURES["gpt2"](seed)
    mlp = built.model.get_submodule("transformer.h.1.mlp")
    mlp.c_fc.weight.data[:, 7] *= 2**16
    mlp.c_proj.weight.data[7] /= 2**16
    return built


def _pretrained(name: str, head: str, seed: int) -> Built:
    import transformers

    factory = getattr(transformers, f"AutoModel{head}")
    model = factory.from_pretrained(name, dtype=torch.float32, attn_implementation="eager")
    model.config.use_cache = False
    if head == "ForImageClassification":
        return Built(model, partial(_image_loss, model, seed, 64))
    text = transformers.AutoTokenizer.from_pretrained(name)(_TEXT, return_tensors="pt").input_ids[0]
    batches = text.unfold(0, BATCH * LENGTH, 7).reshape(-1, BATCH, LENGTH)
    return Built(model, lambda step: _text_loss(model, batches[(seed + step) % len(batches)]))


_DECODER = {"intermediate_size": 2 * HIDDEN, "num_key_value_heads": HEADS // 2, "head_dim": 8}
_ENCODER = {"intermediate_size": 2 * HIDDEN}
_BART = {"decoder_layers": 2, "decoder_attention_heads": HEADS, "num_hidden_layers": 2}
_BART |= {"encoder_ffn_dim": 64, "decoder_ffn_dim": 64, "max_position_embeddings": 32}

PRETRAINED: dict[str, Architecture] = {
    "distilgpt2": partial(_pretrained, "distilbert/distilgpt2", "ForCausalLM"),
    "minilm": partial(_pretrained, "sentence-transformers/all-MiniLM-L6-v2", ""),
    "t5_small": partial(_pretrained, "google-t5/t5-small", "ForSeq2SeqLM"),
    "resnet50": partial(_pretrained, "microsoft/resnet-50", "ForImageClassification"),
    "smollm2": partial(_pretrained, "HuggingFaceTB/SmolLM2-135M-Instruct", "ForCausalLM"),
}
ARCHITECTURES: dict[str, Architecture] = {
    "conv": _conv_net,
    "rnn": partial(_tagger, networks.Recurrent, 8),
    "switch": partial(_tagger, networks.SwitchNet, 32),
    "llama": partial(_transformer, "llama", "CausalLM", **_DECODER),
    "llama_blank": _llama_with_blank_token,
    "gpt2": partial(_transformer, "gpt2", "CausalLM", n_positions=32, tie_word_embeddings=False),
    "gpt2_outlier": _gpt2_with_outlier,
    "bert": partial(_transformer, "bert", "MaskedLM", **_ENCODER),
    "mixtral": partial(_transformer, "mixtral", "CausalLM", num_local_experts=4, **_DECODER),
    "bart": partial(_transformer, "bart", "Seq2SeqLM", **_BART),
    "t5": partial(_transformer, "t5", "Seq2SeqLM", d_ff=64, d_kv=8, num_decoder_layers=2),
    "gemma2": partial(_transformer, "gemma2", "CausalLM", **_DECODER),
    "bloom": partial(_transformer, "bloom", "CausalLM"),
    "vit": partial(
        _transformer, "vit", "ImageClassification",
        image_size=16, patch_size=4, num_labels=CLASSES, **_ENCODER,
    ),
    **PRETRAINED,
}  # fmt: skip
