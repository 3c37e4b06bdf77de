"""`OpCheck`, which a training script wraps around its steps."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from probeboard.collector.errors import OptionError
from probeboard.collector.opcheck.options import Names, Options
from probeboard.collector.opcheck.session import Session
from probeboard.collector.options import PHASES, checks_keywords
from probeboard.collector.run import Destination


class OpCheck:
    """Checks every PyTorch operator in its block against a float64 rerun on the CPU.

    The report goes into the folder `path`. A pattern is a piece of an operator's name or of a
    module's path, or a glob for a whole one.

    Args:
        include, exclude: Patterns of the calls to check, and to leave out.
        phases: Any of "forward", "backward" and "optimizer".
        steps, ranks: Numbers, ranges, or text such as "4-6". An optimizer's step ends a step.
        samples: Check only this many calls of each operator, shapes and dtypes.
        workers: Threads that run the references while training goes on.
        save: Whose tensors to keep: "none", "failing", "all", or a list of patterns.
        references: For operators of your own, by name: a function of the same arguments. It is
            given float64 tensors on the CPU.
        perturb: Rerun on the device instead: at a higher "precision", with "noise", with the last
            "bit" flipped, after a "swap" of two values, as a plain "repeat", or on the "cpu".
        warmup: Steps in which "noise" and "bit" learn how far each operator usually moves.
        fix: Patterns of the calls whose result is replaced by the rerun's. This changes training.
        server, name: Where to upload each finished step, and what to call the run there.

    A wrong option raises OptionError here. No later failure of the check reaches the script.
    """

    @checks_keywords
    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        include: Names | None = None,
        exclude: Names | None = None,
        phases: Names = PHASES,
        steps: int | str | Iterable[int | str | range] | None = None,
        ranks: int | str | Iterable[int | str | range] | None = None,
        samples: int | None = None,
        workers: int = 0,
        save: Names = "failing",
        references: Mapping[Any, Callable[..., Any]] | None = None,
        perturb: str | None = None,
        warmup: int = 0,
        fix: Names | None = None,
        server: str | None = None,
        name: str | None = None,
    ) -> None:
        options = Options.parse(
            include=include,
            exclude=exclude,
            phases=phases,
            steps=steps,
            ranks=ranks,
            samples=samples,
            workers=workers,
            save=save,
            references=references,
            perturb=perturb,
            warmup=warmup,
            fix=fix,
        )
        self._session = Session(Destination.checked(path, server, name), options, counts_steps=True)
        self._was_entered = False

    def __enter__(self) -> OpCheck:
        if self._was_entered:
            raise OptionError("An OpCheck is entered once. Put the loop over steps inside it.")
        self._was_entered = True
        self._session.resume()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._session.suspend(error)
        self._session.close(error)
