"""Marks for the cases that are left to `make test-slow`."""

import pytest


def slow(*values):
    """One case of `parametrize`, marked as slow."""
    return pytest.param(*values, marks=pytest.mark.slow)


def slow_except(cases, *quick):
    """The cases of one parameter, of which `make test` runs only the `quick` ones."""
    assert all(case in cases for case in quick)
    return [case if case in quick else slow(case) for case in cases]
