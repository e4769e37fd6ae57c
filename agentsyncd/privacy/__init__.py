"""Redaction, anonymization and the gate. Only `redactor` makes a sendable payload.

`payload` and `version` are light; the other modules load the scanning engines.
"""
