"""A name for the redaction in force, so that what an older one prepared is judged again."""

from __future__ import annotations

import hashlib
import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path


@cache
def rules_version() -> str:
    """Changes with the rules, this package's code, or the gate's release. Imports no engine."""
    package = Path(__file__).parent
    digest = hashlib.sha256(_gate_release().encode())
    for path in sorted(package.rglob("*")):
        if path.suffix in (".py", ".toml", ".txt"):
            digest.update(f"\0{path.relative_to(package)}\0".encode() + path.read_bytes())
    return digest.hexdigest()[:16]


def _gate_release() -> str:
    # The name of the metadata folder says it, and importlib.metadata would cost the daemon megabytes.
    spec = find_spec("kingfisher_sdk")
    if spec and spec.origin:
        for name in sorted(os.listdir(Path(spec.origin).parent.parent)):
            if name.startswith("kingfisher_secret_scanner-"):
                return name
    from importlib.metadata import version

    return version("kingfisher-secret-scanner")
