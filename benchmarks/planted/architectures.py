"""Every architecture, by name: those with chosen faults, those with drawn ones, those held out."""

from functools import partial

from benchmarks.planted import networks, odd_networks
from benchmarks.planted.models import (
    Architecture,
    Built,
    classifier,
    pretrained,
    shrunk,
    tagger,
    tokens_of,
    transformer,
)
from benchmarks.planted.networks import CLASSES, HEADS, HIDDEN


def _llama_with_blank_token(seed: int) -> Built:
    built = ARCHITECTURES["llama"](seed)
    built.model.get_submodule("model.embed_tokens").weight.data[tokens_of(seed, 0)[0, 5]] = 0
    return built


def _gpt2_with_outlier(seed: int) -> Built:
    """One channel is beyond the range of float16."""
    built = ARCHITECTURES["gpt2"](seed)
    mlp = built.model.get_submodule("transformer.h.1.mlp")
    mlp.c_fc.weight.data[:, 7] *= 2**16
    mlp.c_proj.weight.data[7] /= 2**16
    return built


_DECODER = {"intermediate_size": 2 * HIDDEN, "num_key_value_heads": HEADS // 2, "head_dim": 8}
_ENCODER = {"intermediate_size": 2 * HIDDEN}
_BART = {"decoder_layers": 2, "decoder_attention_heads": HEADS, "num_hidden_layers": 2}
_BART |= {"encoder_ffn_dim": 64, "decoder_ffn_dim": 64, "max_position_embeddings": 32}

_PATCHES = {"image_size": 16, "patch_size": 4, "num_labels": CLASSES}
_STAGES = {"hidden_sizes": [16, 32], "depths": [1, 2], "num_stages": 2, "num_labels": CLASSES}
_SWIN = {**_PATCHES, "patch_size": 2, "embed_dim": 16, "depths": [2, 2], "window_size": 4}


def _families(head: str, names: str, **sizes: object) -> dict[str, Architecture]:
    sizes = {"num_hidden_layers": 2} | sizes
    return {name: partial(shrunk, name, head, **sizes) for name in names.split()}


DRAWN: dict[str, Architecture] = {
    **_families("CausalLM", "qwen3 phi gpt_neox opt falcon olmo2 gpt_bigcode mamba qwen2_moe"),
    **_families("MaskedLM", "albert electra deberta-v2 modernbert convbert"),
    **_families("Seq2SeqLM", "marian mt5"),
    **_families("ImageClassification", "beit", **_PATCHES),
    **_families("ImageClassification", "convnext", **_STAGES, patch_size=2),
    **_families("ImageClassification", "poolformer", **_STAGES, num_encoder_blocks=2),
    "unet": partial(classifier, odd_networks.UNet, 16),
    "wavenet": partial(tagger, odd_networks.WaveNet, 16),
    "attentive_gru": partial(tagger, odd_networks.AttentiveGRU, 6),
    "recommender": partial(tagger, odd_networks.Recommender, 16),
}
_DRAWN_PRETRAINED: dict[str, Architecture] = {
    "distilbert": partial(pretrained, "distilbert/distilbert-base-uncased", ""),
    "flan_t5": partial(pretrained, "google/flan-t5-small", "ForSeq2SeqLM"),
    "e5": partial(pretrained, "intfloat/e5-small-v2", ""),
}
DRAWN |= {
    **_families("CausalLM", "phi3 gptj starcoder2 stablelm cohere granite xglm mpt olmoe"),
    **_families("MaskedLM", "roberta mpnet roformer ernie nystromformer"),
    **_families("Seq2SeqLM", "pegasus m2m_100"),
    **_families("ImageClassification", "dinov2", **_PATCHES),
    **_families("ImageClassification", "swin", **_SWIN, num_attention_heads=[2, 4]),
    **_families("ImageClassification", "convnextv2", **_STAGES, patch_size=2),
    "mixer": partial(classifier, odd_networks.Mixer, 16),
    "autoencoder": partial(classifier, odd_networks.Autoencoder, 16),
    "graph_net": partial(tagger, odd_networks.GraphNet, 16),
    "translator": partial(tagger, odd_networks.Translator, 16),
    **_DRAWN_PRETRAINED,
}
_HELD_OUT_PRETRAINED: dict[str, Architecture] = {
    "gpt2_whole": partial(pretrained, "openai-community/gpt2", "ForCausalLM"),
    "bert_whole": partial(pretrained, "google-bert/bert-base-cased", "ForMaskedLM"),
    "mpnet_whole": partial(pretrained, "sentence-transformers/all-mpnet-base-v2", ""),
    "ms_marco": partial(pretrained, "cross-encoder/ms-marco-MiniLM-L6-v2", ""),
}
HELD_OUT: dict[str, Architecture] = {
    **_families("CausalLM", "gemma qwen2 mistral glm olmo persimmon nemotron biogpt smollm3"),
    **_families("CausalLM", "helium arcee granitemoe"),
    **_families("MaskedLM", "xlm-roberta megatron-bert data2vec-text layoutlm"),
    **_families("Seq2SeqLM", "mbart blenderbot-small umt5"),
    **_families("ImageClassification", "vit_msn ijepa data2vec-vision", **_PATCHES),
    **_families("ImageClassification", "mobilenet_v1", depth_multiplier=0.1, num_labels=CLASSES),
    **_HELD_OUT_PRETRAINED,
}
_CHOSEN_PRETRAINED: dict[str, Architecture] = {
    "distilgpt2": partial(pretrained, "distilbert/distilgpt2", "ForCausalLM"),
    "minilm": partial(pretrained, "sentence-transformers/all-MiniLM-L6-v2", ""),
    "t5_small": partial(pretrained, "google-t5/t5-small", "ForSeq2SeqLM"),
    "resnet50": partial(pretrained, "microsoft/resnet-50", "ForImageClassification"),
    "smollm2": partial(pretrained, "HuggingFaceTB/SmolLM2-135M-Instruct", "ForCausalLM"),
}
CHOSEN: dict[str, Architecture] = {
    "conv": partial(classifier, networks.ConvNet, 12),
    "rnn": partial(tagger, networks.Recurrent, 8),
    "switch": partial(tagger, networks.SwitchNet, 32),
    "llama": partial(transformer, "llama", "CausalLM", **_DECODER),
    "llama_blank": _llama_with_blank_token,
    "gpt2": partial(transformer, "gpt2", "CausalLM", n_positions=32, tie_word_embeddings=False),
    "gpt2_outlier": _gpt2_with_outlier,
    "bert": partial(transformer, "bert", "MaskedLM", **_ENCODER),
    "mixtral": partial(transformer, "mixtral", "CausalLM", num_local_experts=4, **_DECODER),
    "bart": partial(transformer, "bart", "Seq2SeqLM", **_BART),
    "t5": partial(transformer, "t5", "Seq2SeqLM", d_ff=64, d_kv=8, num_decoder_layers=2),
    "gemma2": partial(transformer, "gemma2", "CausalLM", **_DECODER),
    "bloom": partial(transformer, "bloom", "CausalLM"),
    "vit": partial(
        transformer, "vit", "ImageClassification",
        image_size=16, patch_size=4, num_labels=CLASSES, **_ENCODER,
    ),
    **_CHOSEN_PRETRAINED,
}  # fmt: skip
PRETRAINED = _CHOSEN_PRETRAINED | _DRAWN_PRETRAINED | _HELD_OUT_PRETRAINED
ARCHITECTURES = CHOSEN | DRAWN | HELD_OUT
