"""Reads the session logs of Claude Code."""

from agentsyncd.adapters.claude_code.adapter import ClaudeCodeAdapter

__all__ = ["ClaudeCodeAdapter"]
