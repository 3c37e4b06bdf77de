"""`python -m benchmarks [NAME]...` runs those benchmarks, or all, and prints Markdown."""

import sys
from importlib import import_module

NAMES = [
    "statistics_compare",
]

for name in sys.argv[1:] or NAMES:
    print(f"\n## {name}\n", flush=True)
    import_module(f"benchmarks.{name}").main()
