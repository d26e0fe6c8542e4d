"""What several test files share."""

import numpy as np


def assert_same_bits(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.dtype == expected.dtype == np.float32
    np.testing.assert_array_equal(actual, expected, strict=True)
    np.testing.assert_array_equal(actual.view(np.uint32), expected.view(np.uint32), err_msg="the signs of zeros differ")


def assert_same_outputs(actual, expected, note=""):
    """Hold lists of arrays of any type to the same bits, but for the sign and payload of a NaN."""
    for ours, theirs in zip(actual, expected, strict=True):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        np.testing.assert_array_equal(ours, theirs, strict=True, err_msg=str(note))
        assert not ((np.signbit(ours) != np.signbit(theirs)) & (ours == 0)).any(), f"the signs of zeros differ {note}"
