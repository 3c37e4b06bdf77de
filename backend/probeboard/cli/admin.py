"""The operator's commands. They open the store themselves, so they need no token."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from probeboard.cli.flags import load_settings, setting_flags
from probeboard.core.errors import InputError

if TYPE_CHECKING:
    from probeboard.store import Store

FOLDER = click.Path(path_type=Path, file_okay=False)
store_flags = setting_flags("data", "database")


@click.group()
def token() -> None:
    """Make, list and revoke access tokens."""


@token.command()
@click.argument("name")
@click.option(
    "--scope", type=click.Choice(["read", "write", "admin"]), default="write", show_default=True
)
@store_flags
def create(name: str, scope: str, **flags: Any) -> None:
    """Print a new token. It cannot be shown again."""
    from probeboard.store import tokens

    store = _open(flags, may_be_new=True)
    with store.database.writing() as connection:
        secret = tokens.create(connection, name, tokens.Scope(scope))
    click.echo(f"This token is for the server whose data folder is {store.files.root}", err=True)
    click.echo(secret)


@token.command("list")
@store_flags
def list_tokens(**flags: Any) -> None:
    """Show each token's scope, date and name."""
    from probeboard.store import tokens

    with _open(flags).database.reading() as connection:
        for one in tokens.every(connection):
            click.echo(f"{one.scope.value:5}  {one.created_at:%Y-%m-%d}  {one.name}")


@token.command()
@click.argument("name")
@store_flags
def revoke(name: str, **flags: Any) -> None:
    """Revoke a token at once, and sign out the browsers that used it."""
    from probeboard.store import tokens

    with _open(flags).database.writing() as connection:
        tokens.revoke(connection, name)


@click.command()
@click.argument("folder", type=FOLDER)
@store_flags
def backup(folder: Path, **flags: Any) -> None:
    """Copy the database and the runs' files to a new FOLDER. The server may keep running."""
    from probeboard.store import backup as backups

    runs, size = backups.back_up(_open(flags), folder)
    click.echo(f"Backed up to {folder}. Runs: {runs:,}. Their files: {size / 1e6:,.1f} MB.")


@click.command()
@click.argument("folder", type=FOLDER)
@store_flags
def restore(folder: Path, **flags: Any) -> None:
    """Fill an empty data folder and database from a backup FOLDER."""
    from probeboard.store import backup as backups

    runs, size = backups.restore(folder, _open(flags, may_be_new=True))
    click.echo(f"Restored from {folder}. Runs: {runs:,}. Their files: {size / 1e6:,.1f} MB.")


def _open(flags: Mapping[str, Any], *, may_be_new: bool = False) -> "Store":
    from probeboard.store.files import INSTALLATION_FILE
    from probeboard.store.store import DATABASE_FILE, Store

    settings = load_settings(flags)
    if not may_be_new:
        if not (settings.data / INSTALLATION_FILE).is_file():
            raise InputError(settings.data, "it is not a data folder. Give --data, or mount it")
        if not settings.database and not (settings.data / DATABASE_FILE).is_file():
            raise InputError(settings.data, f"it has no {DATABASE_FILE}. Give --database")
    return Store(settings.data, settings.database)
