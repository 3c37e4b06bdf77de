"""msprobe's PyTorch and MindSpore pynative dumps, versions 1.1, 8.x and 26.x."""

from probeboard.readers.msprobe.layout import recognise

__all__ = ["recognise"]
