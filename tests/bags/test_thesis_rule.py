"""Algorithms 2 and 3 on an example small enough to work out in the comments."""

import numpy as np
import pandas as pd
import pytest

from tritlab.bags import FingerprintClassifier

# Both classes are a cross with a centre. WIDE has variances 8 and 2, so its four arms lie at the Mahalanobis
# distance √2 and its centre at 0: m = 4√2/5 and s = √(2/5). TALL is the same cross turned by a right angle.
WIDE = pd.DataFrame([(4, 0), (-4, 0), (0, 2), (0, -2), (0, 0)], columns=["x", "y"])
TALL = WIDE.set_axis(["y", "x"], axis=1)
M, S = 4 * np.sqrt(2) / 5, np.sqrt(2 / 5)

# This bag lies nearer WIDE, but is stretched along y, as TALL is.
BAG = pd.DataFrame([(4, 3), (4, -3)], columns=["x", "y"])
FIRST_WIDE = (np.sqrt(16 / 8 + 9 / 2) - M) / S  # 2.242
FIRST_TALL = (np.sqrt(16 / 2 + 9 / 8) - M) / S  # 2.987, which is 33.2% more


def crosses(**settings):
    return FingerprintClassifier(rule="thesis", **settings).fit([WIDE, TALL], ["wide", "tall"])


def log_odds(model, bag):
    """With one bag to a class nothing can be calibrated, so these are the difference of the first moments."""
    tall, wide = model.predict_proba([bag])[0]
    return np.log(wide / tall)


def test_the_class_statistics_are_those_of_algorithm_2():
    level = crosses().levels_[()]
    mean, covariance = level.raw_moments(1)
    np.testing.assert_allclose(mean, [0, 0], atol=1e-12)
    np.testing.assert_allclose(covariance, [[8, 0], [0, 2]], atol=1e-8)
    np.testing.assert_allclose(level.distances, [[M, S], [M, S]])


def test_the_first_moments_are_those_of_algorithm_3():
    assert log_odds(crosses(theta=0), BAG) == pytest.approx(FIRST_TALL - FIRST_WIDE)


@pytest.mark.parametrize(("theta", "answer"), [(0, "wide"), (0.33, "wide"), (0.34, "tall")])
def test_a_runner_up_within_the_margin_wins_by_its_components(theta, answer):
    assert crosses(theta=theta).predict([BAG]).tolist() == [answer]


def test_a_runner_up_that_aligns_worse_never_wins():
    assert crosses(theta=100).predict([pd.DataFrame([(5, 0), (-5, 0)], columns=["x", "y"])]).tolist() == ["wide"]


@pytest.mark.parametrize(("theta", "answer"), [(0.07, "wide"), (0.08, "tall")])
def test_the_margin_holds_for_negative_first_moments(theta, answer):
    # An eighth of BAG lies at an eighth of the distances, which is nearer than the classes' own rows.
    first = (np.sqrt([6.5, 9.125]) / 8 - M) / S
    assert (first[1] - first[0]) / -first[0] == pytest.approx(0.0725, abs=1e-4)
    assert crosses(theta=theta).predict([BAG / 8]).tolist() == [answer]


def test_levels_count_alike_whatever_their_rows():
    def at(**clouds):
        return pd.concat([cloud.assign(q=level) for level, cloud in clouds.items()])

    model = FingerprintClassifier("q", rule="thesis", theta=0)
    model.fit([at(a=WIDE, b=WIDE + 50), at(a=TALL, b=TALL + 50)], ["wide", "tall"])
    # At level b the bag sits on both means, so the classes differ at one of two levels.
    assert log_odds(model, at(a=BAG, b=WIDE * 0 + 50)) == pytest.approx((FIRST_TALL - FIRST_WIDE) / 2)


def test_a_class_that_shares_no_level_with_the_bag_is_ruled_out():
    model = FingerprintClassifier("q", rule="thesis").fit([WIDE.assign(q="a"), TALL.assign(q="b")], ["wide", "tall"])
    assert model.predict_proba([TALL.assign(q="a")]).tolist() == [[0, 1]]
