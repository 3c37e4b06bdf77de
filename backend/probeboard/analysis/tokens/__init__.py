"""Compares two runs token by token, however each laid its tokens out. See docs/tokens.md.

`sequences` works out which token follows which, and `plan` pairs the tokens of the two runs.
`streams` gathers each module's values over all the calls of a step. Where the layouts differ,
`execution` makes one trace of each run from those, which the judge takes like any other.
"""
