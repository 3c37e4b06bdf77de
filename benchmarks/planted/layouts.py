"""Ways to run a language model over the same documents, and faults that show in only some tokens.

A layout takes a model of transformers and a list of documents, each a row of ids.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn.utils.rnn import pad_sequence

Documents = Sequence[torch.Tensor]
IGNORED = -100
PROMPT = 8  # tokens of each document; layouts that decode feed the rest one at a time


def padded(documents: Documents, side: str) -> dict[str, torch.Tensor]:
    ids = pad_sequence(list(documents), batch_first=True, padding_side=side)
    mask = pad_sequence([*map(torch.ones_like, documents)], batch_first=True, padding_side=side)
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    return {"input_ids": ids, "attention_mask": mask, "position_ids": positions}


def _run(model: Any, documents: Documents, **inputs: torch.Tensor) -> None:
    """With gradients on, the loss is the mean over all the labels of `documents`."""
    if not torch.is_grad_enabled():
        model(**inputs, use_cache=False)
        return
    labels = inputs["input_ids"].masked_fill(inputs["position_ids"] == 0, IGNORED)
    if "attention_mask" in inputs:
        labels = labels.masked_fill(inputs["attention_mask"] == 0, IGNORED)
    count = sum(len(one) - 1 for one in documents)
    model(**inputs, labels=labels, use_cache=False, num_items_in_batch=count).loss.backward()


def right_padded(model: Any, documents: Documents) -> None:
    _run(model, documents, **padded(documents, "right"))


def left_padded(model: Any, documents: Documents) -> None:
    _run(model, documents, **padded(documents, "left"))


def reordered(model: Any, documents: Documents) -> None:
    right_padded(model, documents[::-1])


def micro_batches(model: Any, documents: Documents) -> None:
    for part in (documents[:1], documents[1:]):
        _run(model, documents, **padded(part, "right"))


def packed(model: Any, documents: Documents) -> None:
    positions = torch.cat([torch.arange(len(one)) for one in documents])
    _run(model, documents, input_ids=torch.cat(list(documents))[None], position_ids=positions[None])


def _in_chunks(model: Any, batch: dict[str, torch.Tensor], ends: Sequence[int]) -> None:
    cache = None
    for start, end in zip([0, *ends], ends, strict=False):
        cache = model(
            input_ids=batch["input_ids"][:, start:end],
            position_ids=batch["position_ids"][:, start:end],
            attention_mask=batch["attention_mask"][:, :end],
            cache=cache,
            use_cache=True,
        ).cache


def chunked_prefill(model: Any, documents: Documents) -> None:
    batch = padded(documents, "left")
    length = batch["input_ids"].shape[1]
    _in_chunks(model, batch, [*range(5, length - 1, 5), length])


def decoded(model: Any, documents: Documents) -> None:
    """Left-padded, with a KV cache. All rows decode as many tokens as the shortest has left."""
    batch = padded(documents, "left")
    length = batch["input_ids"].shape[1]
    _in_chunks(model, batch, range(length - min(map(len, documents)) + PROMPT, length + 1))


Layout = Callable[[Any, Documents], None]
TRAINING: list[Layout] = [left_padded, reordered, micro_batches, packed]
INFERENCE: list[Layout] = [left_padded, packed, chunked_prefill, decoded]


class TokenFault(NamedTuple):
    """Spoils a module's result in the tokens that `where` picks from their positions."""

    where: Callable[[torch.Tensor], torch.Tensor]
    size: float

    def plant(self, model: torch.nn.Module, path: str) -> None:
        given: dict[str, Any] = {}
        model.register_forward_pre_hook(lambda *call: given.update(call[2]), with_kwargs=True)
        module = model.get_submodule(path)
        healthy = module.forward

        def forward(*arguments: Any, **keywords: Any) -> torch.Tensor:
            result: torch.Tensor = healthy(*arguments, **keywords)
            chosen = self.where(given["position_ids"]).reshape(*result.shape[:-1], 1)
            return result + self.size * chosen.to(result.dtype) * result.roll(1, -1)

        module.forward = forward  # type: ignore[method-assign]


FAULTS = {
    "every token": TokenFault(lambda positions: positions >= 0, 0.2),
    "while decoding": TokenFault(lambda at: torch.full_like(at, at.shape[1] == 1, dtype=bool), 0.2),
    "from a position on": TokenFault(lambda positions: positions >= 10, 0.3),
    "one position": TokenFault(lambda positions: positions == 5, 0.5),
}
