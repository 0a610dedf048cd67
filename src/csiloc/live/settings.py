"""The settings of `serve`, from flags, a TOML file and the environment."""

import datetime as dt
import ipaddress
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, ValidationError, ValidationInfo, field_validator

from csiloc.core.errors import InputError
from csiloc.core.links import Window
from csiloc.formats.tables import read_text
from csiloc.live.errors import format_validation_error
from csiloc.live.sources import Source, parse_sources
from csiloc.live.validation import StrictModel
from csiloc.methods import get_method_class

MIN_TOKEN_LENGTH = 16


def _resolve_config_path(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context or "") / path.expanduser()


ConfigPath = Annotated[Path, AfterValidator(_resolve_config_path)]
Topic = Annotated[str, Field(pattern=r"^[^#+\x00-\x1f]{1,200}$")]


class MqttSettings(StrictModel):
    """The table `[mqtt]`. docs/live.md describes each key."""

    url: str = Field(default="", repr=False)
    name: str = Field(default="csiloc", pattern=r"^[A-Za-z0-9_-]{1,40}$")
    password: SecretStr | None = None
    password_file: ConfigPath | None = None
    ca_file: ConfigPath | None = None
    cert_file: ConfigPath | None = None
    key_file: ConfigPath | None = None
    discovery_prefix: Topic = "homeassistant"
    away_topic: Topic | None = None
    away_payload: str = "not_home"

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in ("mqtt", "mqtts") or not parts.hostname or parts.port == 0:
            raise ValueError("write it as mqtt://USER@HOST:PORT, or mqtts:// for TLS")
        parts.hostname.encode("idna")
        return url

    def read_password(self) -> str | None:
        """Return the broker's password, or None."""
        return read_secret(self.password, self.password_file, "CSILOC_MQTT_PASSWORD")


class Settings(StrictModel):
    """The top level of the file. docs/live.md describes each key."""

    model: ConfigPath | None = None
    sources: tuple[Source, ...] = ()
    folder: ConfigPath = Field(Path("live-survey"), validate_default=True)
    format: str | None = None
    chip: str | None = None
    method: str = "auto"
    window: str | int | None = None
    speed: float = Field(1, gt=0)
    host: str = Field("127.0.0.1", min_length=1)
    port: int = Field(8765, ge=0, le=65535)
    host_names: tuple[str, ...] = ()
    token: SecretStr | None = None
    token_file: ConfigPath | None = None
    cert_file: ConfigPath | None = None
    key_file: ConfigPath | None = None
    hold_s: float = Field(4, ge=0, le=600)
    recalibrate_at: tuple[dt.time, ...] = ()
    recalibrate_wait_s: float = Field(15, ge=0, le=3600)
    recalibrate_s: float = Field(30, ge=1, le=300)
    mqtt: MqttSettings = MqttSettings()

    @field_validator("sources", mode="plain")
    @classmethod
    def _parse_sources(cls, specs: object, info: ValidationInfo) -> tuple[Source, ...]:
        if not isinstance(specs, list) or not all(isinstance(spec, str) for spec in specs):
            raise ValueError('write it as a list, as in ["serial:/dev/ttyUSB0"]')
        return parse_sources(specs, Path(info.context or ""))

    @field_validator("method")
    @classmethod
    def _validate_method(cls, name: str) -> str:
        get_method_class(name)
        return name

    @field_validator("window")
    @classmethod
    def _validate_window(cls, size: str | int) -> str:
        return str(Window.parse(size))

    @property
    def is_local(self) -> bool:
        """Whether only this machine can reach the page."""
        return all(map(is_loopback, (self.host, *self.host_names)))

    def read_token(self) -> str | None:
        """Return the bearer token that requests need, or None where they need none."""
        token = read_secret(self.token, self.token_file, "CSILOC_TOKEN")
        if token is None and not self.is_local:
            raise InputError(
                "other machines could see where you are; set a token in CSILOC_TOKEN or --token-file"
            )
        if token is not None and not re.fullmatch(f"[!-~]{{{MIN_TOKEN_LENGTH},}}", token):
            raise InputError(
                f"the token is too weak; give {MIN_TOKEN_LENGTH} or more ASCII characters, with no spaces"
            )
        return token


def is_loopback(host: str) -> bool:
    """Return whether `host` is a name or address of the loopback interface."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def read_secret(value: SecretStr | None, file: Path | None, variable: str) -> str | None:
    """Return the contents of `file`, or else `value`, or else the environment's `variable`."""
    if file is not None:
        return read_text(file).rstrip("\r\n")
    return value.get_secret_value() if value else os.environ.get(variable) or None


def read_settings(file: Path | None, flags: Mapping[str, Any]) -> Settings:
    """Return the settings in `file`, whose paths are relative to it, overridden by the `flags` not None."""
    try:
        table = tomllib.loads(read_text(file)) if file else {}
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{file}: {error}") from None
    try:
        file_settings = Settings.model_validate(table, context=file and file.parent)
    except ValidationError as error:
        raise InputError(f"{file}: {format_validation_error(error.errors())}") from None
    try:
        flag_settings = Settings.model_validate(
            {key: value for key, value in flags.items() if value is not None}
        )
    except ValidationError as error:
        first = error.errors()[0]
        flag = str(first["loc"][0]).replace("sources", "source").replace("_", "-")
        raise InputError(format_validation_error([{**first, "loc": (f"--{flag}",)}])) from None
    mqtt = file_settings.mqtt.model_copy(update={"url": flag_settings.mqtt.url or file_settings.mqtt.url})
    settings = file_settings.model_copy(
        update={name: getattr(flag_settings, name) for name in flag_settings.model_fields_set}
        | {"mqtt": mqtt}
    )
    if not settings.sources:
        raise InputError("there is nothing to listen to; give a source, as in --source udp:0.0.0.0:5005")
    return settings
