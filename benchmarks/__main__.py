"""`python -m benchmarks [NAME]...` runs those benchmarks, or all, and prints Markdown."""

import subprocess
import sys

NAMES = [
    "statistics_compare",
    "tensor_compare",
    "capture",
    "browsable_page",
    "scaling",
    "checkpoints",
    "monitor",
    "dashboard",
    "server_load",
    "accuracy",
]

names = sys.argv[1:] or NAMES
if unknown := set(names) - set(NAMES):
    sys.exit(f"There is no benchmark {min(unknown)}. Choose from: {', '.join(NAMES)}.")
failed = []
for name in names:  # each in a new process, so that none inherits another's threads or patches
    print(f"\n## {name}\n", flush=True)
    code = f"from benchmarks.{name} import main; main()"
    if subprocess.run([sys.executable, "-c", code], check=False).returncode:
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
