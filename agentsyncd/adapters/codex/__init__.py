"""Reads the session logs of Codex, which it calls rollouts."""

from agentsyncd.adapters.codex.adapter import CodexAdapter

__all__ = ["CodexAdapter"]
