import pytest

import gentk
from gentk.testing import CHECKS, Checker

checker = Checker("mymodel")


@pytest.mark.parametrize("name", CHECKS)
def test_conformance(name):
    checker.check(name)


def test_training_reduces_reconstruction_error(tmp_path):
    run = gentk.train("mymodel", steps=300, out=tmp_path)
    result = run.load().evaluate(metric="mse")
    assert result.metrics["mse"] < 0.7 * result.baselines["mse"]
