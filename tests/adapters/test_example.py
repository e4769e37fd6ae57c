import runpy
from pathlib import Path

import pytest

from agentsyncd.testing import check_adapter, without_file_contents
from agentsyncd.transcript import Excerpt

REPOSITORY = Path(__file__).parents[2]
EXAMPLE = REPOSITORY / "examples/agentsync-adapter-jot"
JotAdapter = runpy.run_path(str(EXAMPLE / "agentsync_adapter_jot.py"))["JotAdapter"]


def test_the_example_conforms():
    (transcript,) = check_adapter(JotAdapter(), EXAMPLE / "sample")
    kept = [without_file_contents(event) for event in transcript.events]
    assert kept == ["What is the tax rate?", {"path": "cart.py"}, "…", "Seven percent."]


@pytest.mark.parametrize("name", ["agentsync_adapter_jot.py", "pyproject.toml", "sample/first-session.jsonl"])
def test_the_guide_shows_the_example_as_it_is(name):
    assert (EXAMPLE / name).read_text() in (REPOSITORY / "docs/adapters.md").read_text()


@pytest.mark.parametrize(
    ("field", "value", "complaint"),
    [
        ("timestamp", "2026-01-31T09:30:00Z", "utc_time"),
        ("thread", 7, "schema"),
        ("thread", "\ud83d", "schema"),
        ("file_contents", (Excerpt(start=999),), "in range"),
        ("file_contents", (Excerpt(("absent",)),), "not there"),
    ],
)
def test_a_faulty_adapter_is_told_what_is_wrong(field, value, complaint):
    class Faulty(JotAdapter):
        def parse(self, ref, ctx):
            transcript = super().parse(ref, ctx)
            events = list(transcript.events)
            setattr(events[0], field, value)
            transcript.keep(events)
            return transcript

    with pytest.raises(AssertionError, match=complaint):
        check_adapter(Faulty(), EXAMPLE / "sample")


def test_an_adapter_may_skip_its_marks_and_nothing_else():
    class Faulty(JotAdapter):
        def parse(self, ref, ctx):
            transcript = super().parse(ref, ctx)
            if not ctx.keeps_file_contents:
                transcript.provenance.directories.add("/found/while/marking")
            return transcript

    with pytest.raises(AssertionError, match="keeps_file_contents"):
        check_adapter(Faulty(), EXAMPLE / "sample")
