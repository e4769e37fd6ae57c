"""The config, checked against what is installed. Checking needs pydantic, which is slow to import and large,
so the result is cached for as long as nothing that it depends on changes."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress

import msgspec

from agentsyncd import __version__
from agentsyncd.adapters.registry import installed
from agentsyncd.config import text
from agentsyncd.config.home import Home
from agentsyncd.config.model import Config
from agentsyncd.files import atomic_write


class Configuration(msgspec.Struct, frozen=True):
    config: Config
    stamp: str
    """The `text.stamp` of the file that it was read from."""


def read_configuration(home: Home) -> Configuration:
    """Raises ConfigError."""
    data = text.read_bytes(home.config)
    return Configuration(check_config(data, home), text.stamp_of(data))


def check_config(data: bytes | None, home: Home) -> Config:
    from agentsyncd.config.load import load_config

    return load_config(data, home, agents=lambda: installed().names(), pattern_fault=_pattern_fault)


def read_configuration_quickly(home: Home) -> Configuration:
    """For commands that only look. What is sent is always judged by `read_configuration`."""
    variables = sorted(item for item in os.environ.items() if item[0].startswith(("AGENTSYNC_", "HOME")))
    inputs = ascii((__version__, text.stamp(home.config), [v for v in variables if v[0] != "AGENTSYNC_KEY"]))
    key = hashlib.sha256(inputs.encode()).hexdigest()
    path = home.cache / "config.json"
    with suppress(OSError, msgspec.DecodeError):
        cached_key, cached = msgspec.json.decode(path.read_bytes(), type=tuple[str, Configuration])
        if cached_key == key:
            return cached
    configuration = read_configuration(home)
    with suppress(OSError, UnicodeError), atomic_write(path) as file:
        file.write(msgspec.json.encode((key, configuration)))
    return configuration


def _pattern_fault(pattern: str) -> str | None:
    from agentsyncd.privacy.patterns import pattern_fault

    return pattern_fault(pattern)
