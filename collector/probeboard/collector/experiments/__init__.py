"""Experiments: the model goes on with a golden run's values in place of its own.

`plan` says what to substitute, and checks it before anything runs. `references` reads the golden
run, `pairing` finds each module in it, and `substitution` does the work in one step.
"""
