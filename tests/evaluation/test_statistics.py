import itertools
import random

import pytest

from benchmarks.verdicts import error_watch, rehearsal, shares, watch
from colony.evaluation import paired
from colony.evaluation.paired import Pair
from colony.evaluation.sequential import Sample, has_fallen


def verdict(*pairs, conversations=None):
    given = [Pair(str(n), *pair) if len(pair) == 2 else Pair(*pair) for n, pair in enumerate(pairs)]
    return paired.verdict(paired.compare({"check": given}).values(), conversations or len(pairs))


def test_the_exact_test_agrees_with_counting_every_choice_of_signs():
    rng = random.Random(1)
    for _ in range(30):
        differences = [rng.randint(-4, 4) for _ in range(8)]
        sums = [sum(signed) for signed in itertools.product(*((d, -d) for d in differences))]
        counted = sum(total <= sum(differences) for total in sums) / len(sums)
        assert paired.sign_flip(differences) == pytest.approx(counted)


def test_fractional_scores_are_compared_too():
    assert verdict(*[(0.9, 0.9 - n / 50) for n in range(1, 9)]) == "worse"


@pytest.mark.parametrize("keys", [{"length": 5}, {"checks": 6, "turns": 40}])
def test_a_noisy_model_alone_is_seldom_called_worse(keys):
    found = shares(200, rehearsal, 0.9, 0.9, **keys)
    assert found["worse"] <= 0.05


def test_a_harmless_change_is_mostly_the_same_and_not_unclear():
    assert shares(100, rehearsal, 0.9, 0.9)["unclear"] <= 0.15


@pytest.mark.parametrize("length", [1, 5])
def test_a_fall_from_90_to_70_percent_is_worse_and_never_the_same(length):
    found = shares(60, rehearsal, 0.9, 0.7, length=length)
    assert found["worse"] >= 0.9
    assert found["same"] == found["better"] == 0


def test_one_long_conversation_is_one_piece_of_evidence():
    assert verdict(*[("only", 1, 0)] * 50, conversations=1) == "unclear"
    assert verdict(*[(1, 0)] * 5) == "worse"


def test_a_few_turns_that_pass_do_not_show_that_nothing_fell():
    assert verdict(*[(1, 1)] * 19) == "unclear"
    assert verdict(*[(1, 1)] * 20) == "same"


def test_a_check_that_begins_to_apply_and_fails_is_a_fall():
    assert verdict(*[(None, 0)] * 6) == "worse"
    assert verdict(*[(0, None)] * 6) == "better"


def test_a_fall_in_one_check_outweighs_a_rise_in_another():
    checks = {
        "up": [Pair(str(n), 0, 1) for n in range(30)],
        "down": [Pair(str(n), 1, n > 6) for n in range(30)],
    }
    assert paired.verdict(paired.compare(checks).values(), 30) == "worse"


@pytest.mark.parametrize("length", [1, 5])
def test_a_watch_that_keeps_looking_seldom_fails_a_harmless_change(length):
    assert shares(100, watch, 0.9, 0.9, length=length, checks=1, looks=40)[True] <= 0.05


@pytest.mark.parametrize("length", [1, 5])
def test_a_watch_catches_a_fall_from_90_to_70_percent_within_200_turns(length):
    assert shares(60, watch, 0.9, 0.7, length=length)[True] >= 0.9


@pytest.mark.parametrize("rate", [0.01, 0.3])
@pytest.mark.parametrize("baseline, messages", [(5, 5), (20, 20), (200, 1000)])
def test_errors_at_their_usual_rate_seldom_fail_a_watch(rate, baseline, messages):
    found = shares(500, error_watch, rate, rate, baseline=baseline, messages=messages, looks=20)
    assert found[True] <= 0.05


def test_a_watch_catches_a_rise_in_errors_and_a_broken_change_at_a_new_place():
    assert shares(100, error_watch, 0.1, 0.3, baseline=200, messages=200)[True] >= 0.9
    assert shares(1, error_watch, 0, 1, baseline=0, messages=5)[True] == 1


def test_a_watch_needs_a_baseline_and_more_than_one_bad_conversation():
    before = Sample.of((n // 5, float(n % 10 != 0)) for n in range(200))
    assert not has_fallen(Sample(), Sample.of_errors(50, 50))
    assert not has_fallen(before, Sample.of([("one", 0.0)] * 40))
    assert has_fallen(before, Sample.of((n, 0.0) for n in range(8)))
