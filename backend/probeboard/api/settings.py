"""The server's settings. Each is a flag of `serve`, and the variable `PROBEBOARD_<NAME>`."""

import ipaddress
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ByteSize, Field, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from probeboard.core.process import cores
from probeboard.readers.limits import MAX_UNPACKED_BYTES


def _split(value: Any) -> Any:
    """In the environment, commas part the items of a list."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value


_COMMAS = BeforeValidator(_split)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="PROBEBOARD_", env_ignore_empty=True, frozen=True)

    data: Path = Field(Path("probeboard-data"), description="The folder for uploaded dumps.")
    database: str | None = Field(
        None, description="A `postgresql://` URL. By default, SQLite in the data folder."
    )
    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(8000, ge=0, le=65535, description="The port; 0 picks a free one.")
    workers: int = Field(
        default_factory=cores,
        ge=1,
        description="Local worker processes. By default one for each core, up to 8.",
    )
    scheduler: str | None = Field(
        None, description="A Dask scheduler's address. Its workers replace the local ones."
    )
    allow_folder: Annotated[list[Path], NoDecode, _COMMAS] = Field(
        [], description="A folder whose dumps may be imported in place."
    )
    allow_host: Annotated[list[str], NoDecode, _COMMAS] = Field(
        [], description="A name by which browsers reach the server, such as a proxy's."
    )
    require_tokens: bool | None = Field(
        None,
        description="Whether requests need a token. By default they do unless the server is on "
        "loopback and no host is allowed. Beyond loopback they always do.",
    )
    root_path: str = Field(
        "", pattern=r"^[\w./@~+-]*$", description="The path prefix under which a proxy shows it."
    )
    max_upload_bytes: ByteSize = Field(
        ByteSize(MAX_UNPACKED_BYTES), ge=1, description="The largest upload, such as `20GB`."
    )
    quota: ByteSize | None = Field(None, description="The most that all uploaded files may hold.")
    retention_days: float | None = Field(
        None,
        gt=0,
        description="Delete an unpinned run, and its analyses, this long after its last upload.",
    )
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        "warning", description="`info` adds a line for each request and job."
    )
    log_format: Literal["text", "json"] = Field("text", description="The form of log lines.")

    @field_validator("root_path")
    @classmethod
    def _as_prefix(cls, path: str) -> str:
        return f"/{path.strip('/')}".rstrip("/")

    @property
    def needs_tokens(self) -> bool:
        if not is_loopback(self.host):
            return True
        return bool(self.allow_host) if self.require_tokens is None else self.require_tokens


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
