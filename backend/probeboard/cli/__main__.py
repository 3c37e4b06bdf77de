"""The command as a process of its own."""

import atexit
import gc

from probeboard.cli import main


def run() -> None:
    # A small comparison would spend a tenth of its time searching its imports for garbage.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    main(prog_name="probeboard")


if __name__ == "__main__":
    run()
