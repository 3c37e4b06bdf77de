"""The Python API. Users reach it as `probeboard.compare` and so on, and so does the CLI."""
