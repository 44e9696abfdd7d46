"""A few of the benchmark's random studies."""

import groups
import pytest
from random_studies import check


@pytest.mark.parametrize("index", [500, 501, 502, 504, 505, 506, 507])
def test_what_must_hold_of_any_study(index):
    check(index)


@pytest.mark.parametrize("index", [105, 106])
def test_what_must_hold_with_groups(index):
    groups.check(index)
