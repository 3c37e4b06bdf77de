"""Fuzzes one parser with Atheris: `python -m tools.fuzz DumpJson -max_total_time=60`.

It needs `pip install atheris`. Further arguments are libFuzzer's.
"""

import sys
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import atheris

with atheris.instrument_imports(include=["probeboard.readers", "probeboard.core"]):
    from tests.support.fuzzing import TARGETS


def main() -> None:
    with TemporaryDirectory() as scratch:
        target = TARGETS[sys.argv[1]](Path(scratch))
        seeds = Path(scratch, "seeds")
        seeds.mkdir()
        (seeds / "seed").write_bytes(target.seed)

        def mutate(data: bytes, size: int, seed: int) -> bytes:
            mutated: bytes = (
                target.mutate(data, Random(seed)) if seed % 2 else atheris.Mutate(data, size)
            )
            return mutated[:size]

        arguments = [sys.argv[0], f"-max_len={2 * len(target.seed)}", *sys.argv[2:], str(seeds)]
        atheris.Setup(arguments, target.feed, custom_mutator=mutate)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
