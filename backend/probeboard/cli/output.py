"""What every command shares: errors, progress, results and exit statuses."""

import json
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, NoReturn

import click

from probeboard.core.errors import ProbeboardError

if TYPE_CHECKING:
    from probeboard.analysis.results import Result

NOTHING_WRONG, FINDING, BAD_INPUT, INCONCLUSIVE = range(4)
INTERRUPTED, PIPE_CLOSED = 130, 141

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print only the result, as JSON."
)


class Commands(click.Group):
    """No failure may exit with 1, which tells a CI job that the model is at fault."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ProbeboardError as error:
            click.echo(f"error: {error}", err=True)
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the last flush
            sys.exit(PIPE_CLOSED)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except Exception:  # noqa: BLE001
            traceback.print_exc()
            click.echo("error: this is a bug in Probeboard. Please report it.", err=True)
        sys.exit(BAD_INPUT)


@contextmanager
def progress_bar(action: str, unit: str) -> Iterator[Callable[[int, int], None] | None]:
    """Yield a function of (done, total), or None where nobody is watching."""
    if not sys.stderr.isatty():
        yield None
        return
    from tqdm import tqdm

    tqdm.monitor_interval = 0  # its thread would make forking unsafe
    with tqdm(desc=action, unit=unit, unit_scale=unit == "B", leave=False) as bar:

        def advance(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield advance


def finish(result: "Result", as_json: bool, details: Sequence[str] = ()) -> NoReturn:
    """Print the result, with `details` after it unless it is JSON, and exit."""
    from probeboard.analysis.results import Verdict
    from probeboard.reports.terminal import describe

    click.echo(
        json.dumps(asdict(result), indent=2, allow_nan=False) if as_json else describe(result)
    )
    if details and not as_json:
        click.echo("\n".join(details))
    if result.verdict is Verdict.INCONCLUSIVE:
        sys.exit(INCONCLUSIVE)
    sys.exit(FINDING if result.suspects else NOTHING_WRONG)
