"""What several test files share."""

import numpy as np


def assert_same_bits(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.dtype == expected.dtype == np.float32
    np.testing.assert_array_equal(actual, expected, strict=True)
    np.testing.assert_array_equal(actual.view(np.uint32), expected.view(np.uint32), err_msg="the signs of zeros differ")
