"""Reading a server's reply. It may echo the transcript or the key, so only known shapes are passed on."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterator, Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime
from functools import cache
from itertools import takewhile
from typing import Any

from msgspec import Struct

from agentsyncd.schema import json_schema

LONGEST_WAIT = 24 * 3600.0
_LABEL = re.compile(r"[a-z0-9]{1,16}([-._][a-z0-9]{1,16}){0,5}")
_MOST_LABELS = 10


class Reply(Struct, frozen=True):
    status: int
    headers: Mapping[str, str]
    fields: dict[str, Any] | None
    """The body, if it is a JSON object."""

    @classmethod
    def parse(cls, status: int, headers: Mapping[str, str], body: bytes) -> Reply:
        try:
            value = json.loads(body)
        except (ValueError, RecursionError):
            value = None
        return cls(status, headers, value if isinstance(value, dict) else None)

    def confirms(self, **ours: str) -> bool:
        """Whether this is 204, or a 2xx with a JSON object that contradicts none of `ours`."""
        if self.status == 204:
            return True
        if not 200 <= self.status < 300 or self.fields is None:
            return False
        return all(str(self.fields.get(key, value)).lower() == value.lower() for key, value in ours.items())

    def get(self, key: str) -> Any:
        return (self.fields or {}).get(key)

    def retry_after(self) -> float | None:
        """Seconds to wait, at most a day; None if the header is missing or garbage."""
        value = self.headers.get("retry-after", "").strip()
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
            return min(float(value), LONGEST_WAIT)
        try:
            moment = parsedate_to_datetime(value)
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time()
        except (ValueError, OverflowError):
            return None
        return min(max(seconds, 0), LONGEST_WAIT)

    def pointer(self) -> str | None:
        """The JSON pointer of a 400, as far as it leads through the schema's own names."""
        for text in self._strings("pointer", "path", "instancePath"):
            steps = list(takewhile(_is_schema_step, text.split("/")[1:8]))
            if text.startswith("/") and steps:
                return "/" + "/".join(steps)
        return None

    def labels(self, *keys: str) -> list[str]:
        """Names such as `github-token`: a few short words, which a random credential is not."""
        found = (text for text in self._strings(*keys) if _LABEL.fullmatch(text))
        plain = (text for text in found if sum(map(str.isdigit, text)) <= 3)
        return list(dict.fromkeys(plain))[:_MOST_LABELS]

    def _strings(self, *keys: str) -> Iterator[str]:
        """The strings under these keys, at the top or in the objects one step down."""
        top = self.fields or {}
        for place in (top, *(item for value in top.values() for item in _items(value))):
            if isinstance(place, dict):
                yield from (item for key in keys for item in _items(place.get(key)) if isinstance(item, str))


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_schema_step(step: str) -> bool:
    return step in _schema_names() or re.fullmatch(r"[0-9]{1,8}", step) is not None


@cache
def _schema_names() -> frozenset[str]:
    schema = json_schema()
    return frozenset(name for part in (schema, *schema["$defs"].values()) for name in part["properties"])
