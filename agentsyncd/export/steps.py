"""ATIF's steps: a message, or one reply of the model with its calls and their results."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, TypeVar

from agentsyncd.transcript import Event, Message, Reasoning, ToolCall, ToolResult

Place = TypeVar("Place")


@dataclass
class Steps(Generic[Place]):
    """One thread's steps. Each holds only where its events are kept, so the text need not be in memory."""

    steps: list[list[Place]] = field(default_factory=list)
    model: str | None = None
    _step_of_call: dict[str, list[Place]] = field(default_factory=dict)
    _last: Event | None = None

    def add(self, event: Event, place: Place) -> None:
        # ATIF keeps a result in the step of its call, however much later it came.
        if isinstance(event, ToolResult) and event.call_id in self._step_of_call:
            self._step_of_call[event.call_id].append(place)
        elif self._last is not None and _is_same_reply(self._last, event):
            self.steps[-1].append(place)
        else:
            self.steps.append([place])
        if isinstance(event, ToolCall):
            self._step_of_call[event.call_id] = self.steps[-1]
        self.model = self.model or _model(event)
        self._last = event


def _is_same_reply(last: Event, event: Event) -> bool:
    """A reply is reasoning, then text, then calls."""
    if _source(last) != "agent" or _source(event) != "agent" or _is_by_user(last) or _is_by_user(event):
        return False
    order = (Reasoning, Message, ToolCall)
    return last.abandoned == event.abandoned and order.index(type(last)) <= order.index(type(event))


def render(events: list[Event], step_id: int) -> dict[str, Any]:
    first = events[0]
    source = _source(first)
    calls = [_call(event) for event in events if isinstance(event, ToolCall)]
    results = [_result(event, has_call=bool(calls)) for event in events if isinstance(event, ToolResult)]
    return without_nulls(
        step_id=step_id,
        timestamp=_real_time(first.timestamp),
        source=source,
        model_name=next(filter(None, map(_model, events)), None),
        message="\n\n".join(event.text for event in events if isinstance(event, Message)),
        reasoning_content="\n\n".join(event.text for event in events if isinstance(event, Reasoning)) or None,
        tool_calls=calls or None,
        observation={"results": results} if results else None,
        # Only an agent's step may hold a call. One that the user ran took no model.
        llm_call_count=0 if _is_by_user(first) else None,
        extra=without_nulls(abandoned=first.abandoned or None, by_user=_is_by_user(first) or None) or None,
    )


def without_nulls(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _call(call: ToolCall) -> dict[str, Any]:
    return without_nulls(
        tool_call_id=call.call_id,
        function_name=call.name,
        arguments=call.input if isinstance(call.input, dict) else without_nulls(input=call.input),
        extra=without_nulls(native_name=call.native_name, parent_call_id=call.parent_call_id) or None,
    )


def _result(result: ToolResult, *, has_call: bool) -> dict[str, Any]:
    return without_nulls(
        source_call_id=result.call_id if has_call else None,
        content=result.output,
        extra=without_nulls(is_error=result.is_error, call_id=None if has_call else result.call_id),
    )


def _source(event: Event) -> str:
    if isinstance(event, Message):
        return "agent" if event.role == "assistant" else event.role
    return "system" if isinstance(event, ToolResult) else "agent"


def _model(event: Event) -> str | None:
    return event.model if isinstance(event, Message | Reasoning) and _source(event) == "agent" else None


def _is_by_user(event: Event) -> bool:
    return isinstance(event, ToolCall) and event.by_user


def _real_time(timestamp: str | None) -> str | None:
    """The schema checks only a time's shape; ATIF refuses a 13th month."""
    try:
        datetime.fromisoformat(timestamp or "")
    except ValueError:
        return None
    return timestamp
