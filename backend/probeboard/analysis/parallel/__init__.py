"""Compares runs whose ranks share the work differently. docs/many-ranks.md gives the rules."""
