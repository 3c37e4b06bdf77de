"""Report files appear whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from probeboard.core.errors import InputError
from probeboard.reports.csv_file import CsvWriter
from probeboard.reports.table import TableWriter

MEDIA_TYPES = {
    "csv": "text/csv",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}


@contextmanager
def open_writer(format: str, path: Path) -> Iterator[TableWriter]:
    with replacing(path) as draft, table_writer(format, draft) as writer:
        yield writer


@contextmanager
def table_writer(format: str, path: Path) -> Iterator[TableWriter]:
    if format == "csv":
        with path.open("ab") as file:  # ext4 flushes a truncated file when it is closed
            yield CsvWriter(file)
    else:
        from probeboard.reports.xlsx_file import XlsxWriter

        with XlsxWriter(path) as writer:
            yield writer


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft that takes the place of `path` if the block succeeds."""
    is_stream = path.exists() and not path.is_file()  # such as a pipe
    final = path.resolve()
    draft = path if is_stream else final.with_name(f".{os.getpid()}.{final.name}")
    try:
        if not is_stream:
            draft.write_bytes(b"")  # so that a wrong folder is refused before the work, not after
        yield draft
        if not is_stream:
            draft.replace(final)
    except OSError as error:
        raise InputError(path, f"it cannot be written ({error.strerror})") from None
    finally:
        if not is_stream and draft.is_file():
            draft.unlink()
