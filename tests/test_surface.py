"""A program written against a release keeps working."""

import pytest

from tests.surface import breaks, current, recorded


def test_no_public_name_argument_or_flag_goes_away():
    old, new = recorded(), current()
    assert not old.keys() - new.keys()
    assert not {name: lost for name in old if (lost := breaks(old[name], new[name]))}
    assert new == old, "Record what is new with: python -m tests.surface"


@pytest.mark.parametrize(
    ("new", "lost"),
    [
        ("a b= * c d=", []),
        ("a= b= e= c= * d= f=", []),
        ("a b= * c", ["d= is gone"]),
        ("a b= * c d= e", ["e is newly required"]),
        ("a b * c d=", ["b= is gone", "b is newly required"]),
        ("a * b= c d=", ["b= moved"]),
        ("a e= b= * c d=", ["b= moved"]),
    ],
)
def test_what_counts_as_a_break(new, lost):
    assert breaks(["a", "b=", "*", "c", "d="], new.split()) == lost
