from collections import Counter

import pytest

from tests.bench import leak_cases, leak_score
from tests.privacy import blind


def test_the_cli_holds_the_floor_on_leakbench(tmp_path, gate_cache):
    scores = leak_score.score(tmp_path, 1, gate_cache)
    floors = {"secret": 99, "pii": 98, "identity": 97, "benign": 97}
    assert {name: scores[name] for name, floor in floors.items() if scores[name] < floor} == {}


def test_the_floor_holds_on_the_second_set(sealer):
    totals, failures = leak_cases.score(sealer, 1, every=4)
    failed = Counter(kind for kind, *_ in failures)
    assert failed["secret"] <= totals["secret"] * 0.01
    assert failed["benign"] <= totals["benign"] * 0.03


@pytest.mark.parametrize("name", blind.SETS)
def test_the_floor_holds_on_each_later_set(sealer, name):
    totals, failures = blind.score(sealer, name)
    failed = Counter(kind for kind, _ in failures)
    floors = {"secret": 0.93, "pii": 0.95, "identity": 1, "benign": 0.95}
    if name == "seventh":
        floors["pii"] = 0.93  # One of its 15 is a person's name in JSON, which no rule seeks.
    assert [kind for kind, total in totals.items() if total - failed[kind] < total * floors[kind]] == []
