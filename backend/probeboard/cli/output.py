"""What every command shares: errors, progress, results and exit statuses."""

import json
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

import click

from probeboard.core.errors import OptionError, ProbeboardError

if TYPE_CHECKING:
    from probeboard.library.report import Report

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
        except OptionError as error:
            click.echo(f"error: --{error.file.replace('_', '-')}: {error.cause}", err=True)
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


def finish(result: "Report", as_json: bool) -> NoReturn:
    """Print the result, and exit."""
    click.echo(json.dumps(result.to_dict(), indent=2, allow_nan=False) if as_json else str(result))
    if result.verdict == "inconclusive":
        sys.exit(INCONCLUSIVE)
    sys.exit(NOTHING_WRONG if result.passed else FINDING)
