import numpy as np
import pandas as pd
import pytest

from tritlab import Error
from tritlab.bags import Bag, fingerprint


def letters(word):
    return Bag({"letter": list(word)})


def test_union_sum_and_intersection_take_the_larger_summed_and_smaller_count():
    a, b = letters("aaabc"), letters("abbd")
    assert a | b == letters("aaabbcd")
    assert a + b == letters("aaaabbbcd")
    assert a & b == letters("ab")
    assert (a.count(["a"]), a.count(["z"]), len(a)) == (3, 0, 5)
    assert a.isdisjoint(letters("xy"))
    assert not a.isdisjoint(b)


def test_order_does_not_matter_and_repetition_does():
    assert letters("aab") == letters("aba")
    assert letters("aab") != letters("ab")


def test_rows_with_empty_cells_match_whatever_the_order_of_columns():
    a, b = Bag({"x": [1.0, np.nan], "y": [2, 3]}), Bag({"y": [3], "x": [np.nan]})
    assert list(a & b) == [(None, 3)]
    assert (np.nan, 3) in a
    assert Bag((a + b).to_frame()).count([None, 3]) == 2


def test_bags_of_different_columns_cannot_be_combined():
    with pytest.raises(Error, match="different columns"):
        letters("a") | Bag({"x": [1]})


ROWS = pd.DataFrame({"shape": ["a", "b", "a", "a"], "size": ["S", "S", "L", "S"], "x": [4.0, 3.0, 2.0, 1.0]})


@pytest.mark.parametrize(
    ("level", "clouds"),
    [
        (None, {None: [1, 2, 3, 4]}),
        ("shape", {"a": [1, 2, 4], "b": [3]}),
        (["shape", "size"], {("a", "L"): [2], ("a", "S"): [1, 4], ("b", "S"): [3]}),
    ],
)
def test_a_fingerprint_has_one_cloud_for_each_level(level, clouds):
    assert {key: sorted(cloud["x"]) for key, cloud in fingerprint(ROWS, level).items()} == clouds


def test_shuffled_rows_give_the_same_fingerprint():
    first, second = fingerprint(ROWS, "shape"), fingerprint(Bag(ROWS.iloc[::-1]), "shape")
    assert list(first) == list(second)
    for key in first:
        pd.testing.assert_frame_equal(first[key], second[key])


def test_a_level_column_may_mix_text_numbers_and_empty_cells():
    clouds = fingerprint(pd.DataFrame({"q": ["a", 1, None, np.nan], "x": [1, 2, 3, 4]}), "q")
    assert {key: list(cloud["x"]) for key, cloud in clouds.items()} == {"a": [1], 1: [2], None: [3, 4]}
