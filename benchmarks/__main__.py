"""`python -m benchmarks [NAME]...` runs those benchmarks, or the quick ones, and prints tables."""

import subprocess
import sys

NAMES = [
    "statistics_compare",
    "tensor_compare",
    "capture",
    "device_counts",
    "browsable_page",
    "parsed_traces",
    "scaling",
    "token_scaling",
    "checkpoints",
    "monitor",
    "operator_check",
    "many_ranks",
    "dashboard",
    "server_load",
]
# They need an hour, pretrained models or a GPU.
BY_NAME_ONLY = ["accuracy", "token_accuracy", "experiments", "gpu_capture"]

names = sys.argv[1:] or NAMES
if unknown := set(names) - {*NAMES, *BY_NAME_ONLY}:
    sys.exit(f"There is no benchmark {min(unknown)}. Choose from {NAMES + BY_NAME_ONLY}.")
failed = []
for name in names:  # each in a new process, so that none inherits another's threads or patches
    print(f"\n## {name}\n", flush=True)
    code = f"from benchmarks.{name} import main; main()"
    if subprocess.run([sys.executable, "-c", code], check=False).returncode:
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
