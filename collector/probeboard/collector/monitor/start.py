"""What a monitored run began with, for comparing its settings with another's."""

from __future__ import annotations

import math
import zlib

import numpy as np

from probeboard.collector.monitor.training import Training, tensors_in
from probeboard.collector.recording.values import TensorReader


def starting_facts(training: Training, reader: TensorReader, batch: object) -> dict[str, object]:
    facts = {f"optimizer.{key}": value for key, value in training.optimizer_settings().items()}
    facts["weight.initial"] = _describe_weights(training)
    facts["precision.weights"] = ", ".join(
        sorted({str(t.dtype) for t in training.traits().values()})
    )
    for number, tensor in enumerate(tensors_in(batch, reader.tensor_types)):
        traits = reader.traits(tensor)
        if (elements := reader.elements(tensor, traits)) is not None:
            checksum = zlib.crc32(
                np.ascontiguousarray(elements.backend.to_host(elements.array)).data
            )
            facts[f"batch.{number}"] = f"{traits.dtype}{list(traits.shape)}, CRC {checksum:08x}"
    return facts


def _describe_weights(training: Training) -> str:
    weights = list(training.weights(frozen=True).values())
    norms, samples = map(training.fetch, training.norms_and_samples(weights))
    norm, checksum = math.hypot(*norms.tolist()), zlib.crc32(samples.tobytes())
    return f"{sum(map(training.size, weights)):,} values, norm {norm:.4g}, CRC {checksum:08x}"
