"""The private parts of MindSpore that the adapter needs, wherever this release keeps them."""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import mindspore as ms

# Since 2.9, importing the older home logs a warning.
api: Any = import_module(
    "mindspore.graph.api" if find_spec("mindspore.graph") else "mindspore.common.api"
)
executor = api._pynative_executor
native = ms._c_expression
is_tracing = getattr(api, "jit_context", lambda: None)
HAS_NODE_HOOKS = hasattr(ms.Tensor, "_grad_node")
