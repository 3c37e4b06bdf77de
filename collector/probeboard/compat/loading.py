"""msprobe's `load`: the calls that it lists take their inputs from an earlier dump."""

from __future__ import annotations

import atexit
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from probeboard.collector.errors import OptionError
from probeboard.collector.experiments.plan import Experiment
from probeboard.collector.experiments.references import open_reference
from probeboard.collector.frameworks import Adapter
from probeboard.collector.options import Numbers, Options
from probeboard.collector.run import Destination
from probeboard.compat.capture import DropInCapture
from probeboard.core.errors import InputError


def capture_with_load(
    adapter: Adapter, destination: Destination, options: Options, load: Mapping[str, Any]
) -> DropInCapture:
    """Each step and rank loads from the dump's of the same number."""
    if not (load.get("path") and load.get("modules")):
        raise OptionError("load needs path, a dump with tensors, and modules, a list of its calls.")
    try:
        reference = open_reference(Path(load["path"]).absolute())
    except InputError as error:
        raise OptionError(f"load.path {error}.") from None
    steps, ranks = (Numbers(key, load[key]) if load.get(key) else None for key in ("step", "rank"))
    experiment = Experiment(reference, load=load["modules"], steps=steps, ranks=ranks)
    if load.get("dump_after_load"):
        return DropInCapture(adapter, destination, options, experiment)
    # Only a recorded call can be given other values, so its structure goes to a scratch folder.
    scratch = Path(tempfile.mkdtemp(prefix="probeboard-"))
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    structure = Options(level="module", statistics=False, steps=steps, ranks=ranks)
    capture = DropInCapture(adapter, Destination(scratch), structure, experiment)
    capture.tells_cost = False
    return capture
