from importlib.util import find_spec

# These tests need the environment that `make stacks` builds.
collect_ignore_glob = [] if find_spec("megatron") else ["*.py"]
