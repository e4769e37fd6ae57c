import pytest

from agentsyncd.sync.survey import contains_all, survey
from agentsyncd.transcript import Excerpt, Message, Session, Source, ToolCall, Transcript


def hashes(*events, salt=b""):
    source = Source(agent="a", adapter="a", adapter_version="1")
    return survey(Transcript(source, Session(id="s"), lambda _: events), salt).event_hashes


def test_an_events_hash_follows_the_salt_but_neither_its_place_nor_its_marks():
    plain = hashes(Message(role="user", text="Hi"))
    marked = Message(role="user", text="Hi", file_contents=(Excerpt(),))
    assert contains_all(hashes(Message(role="system", text="First"), marked), plain)
    assert hashes(marked, salt=b"other") != plain


@pytest.mark.parametrize("number", [1, 2**64, -(2**70)])
def test_integers_of_any_size_are_told_apart(number):
    assert len({hashes(ToolCall(call_id="c", name="n", input=[n])) for n in (number, number + 1)}) == 2
