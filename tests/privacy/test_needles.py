"""The search for many needles finds what a search for each one would."""

import random

import pytest

from agentsyncd.privacy.needles import Needles


def one_by_one(needles, text):
    for index, needle in enumerate(needles):
        at = -1
        while (at := text.find(needle, at + 1)) >= 0:
            yield index, at, at + len(needle)


@pytest.mark.parametrize("count", [1, 2, 5, 47, 130, 300])
@pytest.mark.parametrize("window", [5000, 1 << 20])
@pytest.mark.parametrize("gap", [3, 4000])
def test_no_match_hides_another(count, window, gap):
    rng = random.Random(count)

    def word(longest):
        return bytes(rng.choices(b"abc", k=rng.randint(4, longest)))

    needles = sorted({b"abab", *(word(9) for _ in range(count - 1))})
    parts = [b"ababab", b"\xf8" * 4, *(rng.choice(needles)[:-1] + word(4) for _ in range(30)), b"abab"]
    text = b"".join(b"." * rng.randint(0, 2 * gap) + part for part in parts * (200 // gap + 1))
    assert sorted(Needles(needles, window).matches(text)) == sorted(one_by_one(needles, text))


def test_no_needles_find_nothing():
    assert list(Needles([]).matches(b"\xf8" * 9000)) == []
