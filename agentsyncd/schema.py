"""The Transcript's JSON Schema, generated from the model."""

from __future__ import annotations

from typing import Any

import msgspec

from agentsyncd.transcript import SCHEMA_VERSION, Document


def json_schema() -> dict[str, Any]:
    _, definitions = msgspec.json.schema_components([Document])
    document = definitions.pop("Document")
    del definitions["Excerpt"]
    for definition in definitions.values():
        properties = definition["properties"]
        if properties.pop(
            "fileContents", None
        ):  # An event. Its `seq` has a default only until it is numbered.
            del properties["seq"]["default"]
            definition["required"].append("seq")
    for owner, key in (
        ("Session", "environment"),
        ("Environment", "repo"),
    ):  # We write objects; others may not.
        properties = definitions[owner]["properties"]
        properties[key] = {"anyOf": [properties[key], {"type": "null"}]}
    events = document["properties"]["events"]["items"]
    events.pop("discriminator", None)  # OpenAPI's keyword, not JSON Schema's.
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **document,
        "title": f"Transcript {SCHEMA_VERSION}",
        "$defs": definitions,
    }
