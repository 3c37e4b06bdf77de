"""Checks each operator of a PyTorch run against a rerun that can be trusted."""

from probeboard.collector.opcheck.check import OpCheck

__all__ = ["OpCheck"]
