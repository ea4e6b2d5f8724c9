import pytest

from gentk.testing import Checker

checker = Checker("mymodel")


@pytest.mark.parametrize("name", checker.list_checks())
def test_conformance(name):
    checker.check(name)
