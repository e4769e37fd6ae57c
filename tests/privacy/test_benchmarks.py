from collections import Counter

from tests.bench import leak_cases, leak_score


def test_the_cli_holds_the_floor_on_leakbench(tmp_path, gate_cache):
    scores = leak_score.score(tmp_path, 1, gate_cache)
    floors = {"secret": 99, "pii": 98, "identity": 97, "benign": 97}
    assert {name: scores[name] for name, floor in floors.items() if scores[name] < floor} == {}


def test_the_floor_holds_on_the_second_set(sealer):
    totals, failures = leak_cases.score(sealer, 1, every=4)
    failed = Counter(kind for kind, *_ in failures)
    assert failed["secret"] <= totals["secret"] * 0.01
    assert failed["benign"] <= totals["benign"] * 0.03
