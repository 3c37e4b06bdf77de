"""Traces in, typed results out. Nothing here opens a database, a socket or a framework.

Each analysis has two halves: one that reduces a (step, rank) to a small summary, and one that
draws a `Result` from the summaries. The CLI and the server's jobs call the same two.
"""
