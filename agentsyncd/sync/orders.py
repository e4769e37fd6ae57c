"""What a worker is told when it starts."""

from __future__ import annotations

from dataclasses import dataclass

from agentsyncd.config.home import Home
from agentsyncd.sync.configuration import Configuration


@dataclass(frozen=True)
class Orders:
    home: Home
    configuration: Configuration
    since: float | None = None
    """For `sync`: when its single pass began."""
    warm: bool = False
    """Compile the rules even if there is nothing to read."""
    niceness: int = 0
