"""Finds the hub and the key as the sluice command does."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from . import _request_id as request_id
from ._encode import StrPath
from ._errors import error, invalid
from ._limits import Limits

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


@dataclass(frozen=True)
class Config:
    """The settings of client.toml. Durations are in seconds."""

    url: str = ""
    key: str = field(default="", repr=False)
    ca: str = ""
    wait: float = 30
    no_progress: float = 60
    limits: Limits = field(default_factory=Limits)
    request_id: str = ""
    """The value of SLUICE_REQUEST_ID, which the file cannot set."""


def load(url: str | None, key: str | None, ca_file: StrPath | None, config_file: StrPath | None) -> Config:
    """Return the settings. The arguments override the variables, which override the file that is found by default."""
    config = _gather(url, key, ca_file, config_file)
    if not re.fullmatch(r"[!-~]+", config.key):
        raise error(
            "unauthenticated",
            "no key is set, or it has a space or a line break in it",
            "Set key in client.toml, or SLUICE_KEY.",
        )
    return config


def load_without_key(url: str | None, ca_file: StrPath | None, config_file: StrPath | None) -> Config:
    """Return the settings for a login, which needs no key and sends none."""
    return _gather(url, "", ca_file, config_file)


def _gather(url: str | None, key: str | None, ca_file: StrPath | None, config_file: StrPath | None) -> Config:
    id = ""
    if config_file is None:
        id = os.environ.get("SLUICE_REQUEST_ID", "").strip()
        url = _argument_or_variable(url, "SLUICE_URL")
        key = _argument_or_variable(key, "SLUICE_KEY")
        ca_file = ca_file or os.environ.get("SLUICE_CA_FILE") or None
        config_file = os.environ.get("SLUICE_CONFIG") or _default_file(needed=url is None)
    config = Config() if config_file is None else _read(config_file)
    config = replace(
        config,
        url=(config.url if url is None else url).strip().rstrip("/"),
        key=(config.key if key is None else key).strip(),
        ca=config.ca if ca_file is None else _read_text(ca_file),
        no_progress=config.no_progress or Config.no_progress,
        request_id=id and request_id.checked(id),
    )
    if not re.fullmatch(r"https://[^\s/?#@]+(/[^\s?#]*)?", config.url):
        raise invalid(
            "the hub's URL must look like https://HOST:PORT; there is no plaintext mode",
            "Set url in client.toml, or SLUICE_URL.",
        )
    return config


def proxy_for(url: str) -> str | None:
    """Return the proxy that HTTPS_PROXY and NO_PROXY choose. As for the sluice command, this machine has none."""
    address = urlsplit(url)
    proxy = getproxies().get("https")
    if not proxy or address.hostname in ("localhost", "127.0.0.1", "::1") or proxy_bypass(address.netloc):
        return None
    proxy = proxy if "://" in proxy else "http://" + proxy
    if not proxy.startswith(("http://", "https://")):
        raise invalid("HTTPS_PROXY is not an HTTP or HTTPS proxy", "Name the hub in NO_PROXY, or use such a proxy.")
    return proxy


def _argument_or_variable(argument: str | None, variable: str) -> str | None:
    # An empty argument is kept, so that a key which is missing by mistake does not fall back to a stronger one.
    return argument if argument is not None else os.environ.get(variable) or None


def _default_file(needed: bool) -> Path | None:
    if sys.platform == "win32":
        folder = os.environ.get("APPDATA", "")
    elif sys.platform == "darwin":
        folder = os.path.expanduser("~/Library/Application Support")
    else:
        folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    path = Path(folder, "sluice", "client.toml")
    if path.is_absolute() and os.path.exists(path):
        return path
    if needed:
        raise invalid(
            f"no hub is configured: there is no {path}",
            "Set SLUICE_CONFIG to the client.toml that the hub wrote, or set SLUICE_URL and SLUICE_KEY.",
        )
    return None


def _read_text(path: StrPath) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as cause:
        remedy = "Check SLUICE_CONFIG and SLUICE_CA_FILE, or the arguments that stand for them."
        raise invalid(f"cannot read {path}: {cause.strerror}", remedy) from cause
    except UnicodeError:
        raise invalid(f"{path} is not UTF-8", "Save it as UTF-8.") from None


def _read(path: StrPath) -> Config:
    try:
        return Config(**_convert(tomllib.loads(_read_text(path)), _SETTINGS))
    except ValueError as cause:
        raise invalid(f"{path}: {cause}", "Correct the file; it is TOML, so text goes in quotes.") from None


def _convert(table: object, converters: Mapping[str, Callable[[Any], object]]) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ValueError("it is not a table")
    converted = {}
    for name, value in table.items():
        if name not in converters:
            raise ValueError(f"unknown key {name!r}; the keys are {', '.join(converters)}")
        try:
            converted[name] = converters[name](value)
        except ValueError as cause:
            raise ValueError(f"{name}: {cause}") from None
    return converted


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("it is not text")
    return value


_NUMBER = r"(\d+\.?\d*|\.\d+)"
_SECONDS_BY_UNIT = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = re.compile(f"{_NUMBER}({'|'.join(_SECONDS_BY_UNIT)})")


def _seconds(value: object) -> float:
    text = str(value).strip()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not text or _DURATION_PART.sub("", text):
        raise ValueError(f'{text!r} is not a duration, such as "30s" or "5m"')
    return sum(float(number) * _SECONDS_BY_UNIT[unit] for number, unit in _DURATION_PART.findall(text))


def _size(value: object) -> int:
    match = re.fullmatch(_NUMBER + r" ?(?:([kmgtpe])(i?))?b?", str(value).strip().lower().replace("_", ""))
    if not match:
        raise ValueError(f'{value!r} is not a size, such as 4096 or "10GiB"')
    number, prefix, binary = match.groups()
    power = "kmgtpe".index(prefix) + 1 if prefix else 0
    return int(float(number) * (1024 if binary else 1000) ** power)


def _limits(table: object) -> Limits:
    given = _convert(table, dict.fromkeys(vars(Limits()), _size))
    # A limit of zero stands for its default. A floor of zero is no floor.
    return Limits(**{name: value for name, value in given.items() if value or name == "min_free_bytes"})


_SETTINGS: Mapping[str, Callable[[Any], object]] = {
    "url": _text,
    "key": _text,
    "ca": _text,
    "wait": _seconds,
    "no_progress": _seconds,
    "limits": _limits,
}
