import numpy as np
import pytest

import gentk as api
from runs import write_images

TINY = {"size": 32, "width": 4, "batch_size": 4, "steps": 2}


@pytest.mark.slow
@pytest.mark.parametrize("overrides", [{}, {"tags": "label"}])
def test_single_tag_without_identity_trains_samples_and_scores(overrides, run_failing):
    write_images("data/cat", 10)
    write_images("data/dog", 10, seed=1)
    model = api.train("tdgan", data="data", out="run", **TINY, **overrides).load()
    samples = model.sample(input="data/cat/0.png", sweep="label")
    assert [sample.facts["tags"] for sample in samples] == [{"label": "cat"}, {"label": "dog"}]
    assert "edit_accuracy" in model.evaluate().metrics
    assert "has no identity column" in run_failing("sample", "tdgan", "--run", "run", "--from-tags")


@pytest.mark.slow
def test_baselines_include_the_input_and_frames_share_tags():
    model = api.train("tdgan", data="builtin:turntable,rows=400", **TINY).load()
    result = model.evaluate(metric=["identity", "edit_accuracy"], n=60).as_json()
    assert result["baseline_is"]["identity"] == "copying the input"
    assert result["baseline_is"]["edit_accuracy"] == "the training mean"
    samples = model.sample(input=write_images("frames", 6))
    assert len(np.unique([str(sample.facts["tags"]) for sample in samples])) == 1
