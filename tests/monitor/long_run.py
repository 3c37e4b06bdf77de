"""Writes a long run through the monitor's own writer, with no training."""

import numpy as np

from probeboard.collector.monitor.history_file import HistoryFile
from probeboard.collector.monitor.reading import Row
from probeboard.collector.notices import Notices
from probeboard.collector.run import Destination, Process, Run
from probeboard.core import history
from probeboard.core.history import Quantity


def write_run(folder, steps, layers, spikes, rank=0, world_size=1):
    """`spikes` gives a factor by step and layer."""
    run = Run(history.KIND, Destination.checked(folder), Process(rank, world_size), Notices())
    run.start()
    file, random = HistoryFile(run), np.random.default_rng(rank)
    file.begin()
    norms = random.lognormal(0, 0.2, (steps, layers)) * np.logspace(0, -1, steps)[:, None]
    for cell, factor in spikes.items():
        norms[cell] *= factor
    cells = [(Quantity.LOCAL_GRADIENT, "norm", f"layers.{n}.weight") for n in range(layers)]
    for step, line in enumerate(norms.tolist()):
        file.add(Row(step, dict(zip(cells, line, strict=True)), logged={"loss": [2 + line[0]]}))
    file.close()
    run.end()
    return folder
