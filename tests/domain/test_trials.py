import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mendloop.domain import betting, verdicts
from mendloop.domain.pairing import Patience, Waiting, final_pairs
from mendloop.domain.tally import Fate, Tally

GOOD, BAD = Fate(1.0, True), Fate(0.0, True)
scores = st.none() | st.floats(0, 1)
fates = st.builds(Fate, scores, st.booleans(), scores)


@given(st.lists(st.tuples(fates, fates)), fates, fates)
def test_a_pair_can_be_taken_back_exactly(pairs, shown, control):
    plain, revised = Tally(), Tally()
    revised.count(shown, control)
    for pair in pairs:
        plain.count(*pair)
        revised.count(*pair)
    revised.count(shown, control, -1)
    assert revised == plain


@given(st.dictionaries(st.integers(-100, 100), st.integers(1, 500), min_size=1, max_size=8))
def test_the_interval_holds_the_estimate_and_agrees_with_the_test(differences):
    low, high = betting.interval(differences)
    assert low <= betting.mean(differences) <= high
    assert (low >= 0) == (betting.wealth(differences) >= betting.CONVINCING)


def test_the_interval_covers_the_truth_at_every_look():
    dice, missed = random.Random(1), 0
    for _ in range(100):
        differences, wrong = {}, False
        for _ in range(100):
            betting.note(differences, 100 * ((dice.random() < 0.8) - (dice.random() < 0.5)))
            low, high = (
                betting.interval(differences) if sum(differences.values()) % 10 == 0 else (-1, 1)
            )
            wrong |= not low <= 0.3 <= high
        missed += wrong
    assert missed <= 10


@pytest.mark.parametrize(("now", "pairs"), [(50, 0), (200, 2)])
def test_a_session_that_never_closes_holds_the_line_only_for_so_long(now, pairs):
    shown = [Waiting("open", 0), Waiting("a", 1, GOOD, 2)]
    control = [Waiting("b", 0, BAD, 1), Waiting("c", 1, BAD, 2)]
    assert len(list(final_pairs(shown, control, Patience(0, 100), now))) == pairs


def test_a_rule_whose_failures_go_unscored_is_not_promoted_on_the_rest():
    tally = Tally()
    for _ in range(20):
        tally.count(Fate(), BAD)
        tally.count(GOOD, BAD)
    assert verdicts.decide(tally, verdicts.Terms()) is None
    assert "have no result" in verdicts.progress(tally, verdicts.Terms())
