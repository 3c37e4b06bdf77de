"""Switches on MindSpore's own kernel dump, the only way to see inside a compiled graph."""

from probeboard.collector.graph.msprobe_config import dump_graph_from_config
from probeboard.collector.graph.settings import dump_graph

__all__ = ["dump_graph", "dump_graph_from_config"]
