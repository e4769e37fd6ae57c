"""The contract between agentsyncd and the code that reads one agent's logs. See docs/adapters.md."""

from agentsyncd.adapters.contract import Adapter, AdapterContext, DetectedSession, LogFile

__all__ = ["Adapter", "AdapterContext", "DetectedSession", "LogFile"]
