"""A short run of the targets that scripts/fuzz.py runs at length."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.fuzz_targets import TARGETS

each_target = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)


@each_target
def test_seeds_are_accepted(target):
    assert [seed for seed in target.seeds() if not target.accepts(seed)] == []


@each_target
def test_damage_is_accepted_or_refused_with_a_reason(target):
    outcomes = set()
    patches = st.binary(max_size=2) | st.sampled_from(target.words)
    edits = st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 2), patches), min_size=1, max_size=3)

    @settings(max_examples=150)
    @given(st.sampled_from(target.seeds()), edits)
    def check(data, edits):
        for place, removed, patch in edits:
            start = place % (len(data) + 1)
            data = data[:start] + patch + data[start + removed :]
        outcomes.add(target.accepts(data))

    check()
    assert outcomes == {True, False}
