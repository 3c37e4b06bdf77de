"""The server's settings. Each can also come from the environment, as `PROBEBOARD_<NAME>`."""

import os
from pathlib import Path

from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict

from probeboard.readers.limits import MAX_UNPACKED_BYTES


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="PROBEBOARD_", frozen=True)

    data: Path = Field(Path("probeboard-data"), description="The folder for uploaded dumps.")
    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(
        8000, ge=0, le=65535, description="The port to listen on; 0 picks a free one."
    )
    database: str | None = Field(None, description="A database URL; by default SQLite in `data`.")
    workers: int = Field(min(os.cpu_count() or 1, 8), ge=1, description="Worker processes.")
    allow_folder: list[Path] = Field([], description="Folders whose dumps may be used in place.")
    max_upload_bytes: int = Field(MAX_UNPACKED_BYTES, ge=1, description="The largest upload.")
