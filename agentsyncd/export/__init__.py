"""Writing redacted sessions out for other tools: a JSON Lines dataset, or ATIF trajectories."""

from agentsyncd.export.run import FORMATS, Opened, Report, Stored, export

__all__ = ["FORMATS", "Opened", "Report", "Stored", "export"]
