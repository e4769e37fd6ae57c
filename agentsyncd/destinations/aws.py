"""AWS credentials and the region. obstore reads no files, and with no keys asks a metadata address."""

from __future__ import annotations

import configparser
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from agentsyncd.errors import NeedsAttention

if TYPE_CHECKING:
    from obstore.store import S3Credential

CREDENTIALS_HINT = (
    "Put keys in ~/.aws/credentials (`aws configure` does), or set AWS_ACCESS_KEY_ID and "
    "AWS_SECRET_ACCESS_KEY. To use this machine's cloud role, set AWS_EC2_METADATA_DISABLED=false."
)


def keys() -> S3Credential | None:
    """From the environment, else the profile's files. None if the user chose the machine's role instead."""
    names = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
    environment = {name: os.environ.get(name.upper(), "").strip() for name in names}
    source = environment if environment[names[0]] or environment[names[1]] else _profile()
    key_id, secret, token = (source.get(name, "") for name in names)
    if key_id and secret:
        if not re.fullmatch(r"[!-~]+", key_id + token):
            raise NeedsAttention("The AWS key id or session token is malformed", hint=CREDENTIALS_HINT)
        return {
            "access_key_id": key_id,
            "secret_access_key": secret,
            "token": token or None,
            "expires_at": None,
        }
    if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "false":
        return None
    raise NeedsAttention("There are no AWS credentials", hint=CREDENTIALS_HINT)


def region() -> str:
    chosen = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or _profile().get("region")
    if chosen and not re.fullmatch(r"[\w-]+", chosen, re.ASCII):
        raise NeedsAttention("The AWS region is malformed", hint="Set AWS_REGION to one such as eu-west-1.")
    return chosen or "us-east-1"


def endpoint() -> str | None:
    return next(
        filter(None, map(os.getenv, ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"))), None
    )


def _profile() -> dict[str, str]:
    name = os.environ.get("AWS_PROFILE") or "default"
    config = os.environ.get("AWS_CONFIG_FILE") or "~/.aws/config"
    credentials = os.environ.get("AWS_SHARED_CREDENTIALS_FILE") or "~/.aws/credentials"
    return _section(config, name if name == "default" else f"profile {name}") | _section(credentials, name)


def _section(file: str, name: str) -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read(Path(file).expanduser(), encoding="utf-8-sig")
    except (configparser.Error, UnicodeError):  # Its message would quote a line, perhaps the secret.
        raise NeedsAttention(f"{file} is not a valid INI file", hint=CREDENTIALS_HINT) from None
    return dict(parser[name]) if parser.has_section(name) else {}
