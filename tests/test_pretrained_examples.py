"""The plugins that wrap diffusers and transformers, on tiny bases with random weights."""

import dataclasses
import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import gentk as api
from gentk.registry.discovery import get_registry
from gentk.runs import serialization
from gentk.scoring import Score, score_captions
from gentk.seeds import derive_seed
from gentk.testing import Checker
from installed_plugins import install_plugins
from runs import read_json_lines, read_result_images, write_images

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
# One worker imports the libraries, which takes longer than the tests do.
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("pretrained_examples")]


@pytest.fixture(scope="module")
def diffusion_base(tmp_path_factory):
    from diffusers import DDPMScheduler, UNet2DModel

    directory = tmp_path_factory.mktemp("diffusion")
    torch.manual_seed(0)
    UNet2DModel(
        sample_size=8,
        block_out_channels=(8,),
        down_block_types=("DownBlock2D",),
        up_block_types=("UpBlock2D",),
        layers_per_block=1,
        norm_num_groups=2,
    ).save_pretrained(directory)
    DDPMScheduler().save_pretrained(directory)
    return directory


@pytest.fixture(scope="module")
def vlm_base(tmp_path_factory):
    import tokenizers
    import transformers

    special_tokens = ["<pad>", "<image>", "<fake_token_around_image>", "<global-img>"]
    words = [*special_tokens, "<unk>", *["a", "red", "blue", "bird", "cat", "sits"]]
    vocabulary = {word: index for index, word in enumerate(words)}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", extra_special_tokens=special_tokens[1:]
    )
    image_size = {"longest_edge": 16}
    processor = transformers.Idefics3Processor(
        transformers.Idefics3ImageProcessor(size=image_size, max_image_size=image_size),
        tokenizer,
        image_seq_len=1,
        chat_template="<image> {{ messages[0].content[1].text }}",
    )
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2, "initializer_range": 0.5}
    token_ids = {"pad_token_id": 0, "bos_token_id": None, "eos_token_id": None}
    config = transformers.Idefics3Config(
        text_config={"model_type": "llama", "vocab_size": len(tokenizer), **token_ids, **sizes},
        vision_config={"image_size": 16, "patch_size": 8, **sizes},
        image_token_id=vocabulary["<image>"],
        pad_token_id=0,
    )
    directory = tmp_path_factory.mktemp("vlm")
    torch.manual_seed(0)
    transformers.Idefics3ForConditionalGeneration(config).save_pretrained(directory)
    processor.save_pretrained(directory)
    return directory


@pytest.fixture
def examples(monkeypatch):
    modules = {"diffusers": "gentk_diffusers", "vlm": "gentk_vlm"}
    with install_plugins(monkeypatch, modules, *(EXAMPLES / f"gentk-{name}" for name in modules)):
        yield


def run_checks(checker):
    for name in checker.list_checks():
        checker.check(name)
    return checker.list_checks()


@pytest.mark.parametrize("name", ["diffusers", "vlm"])
def test_example_is_under_200_lines(name):
    paths = list(EXAMPLES.glob(f"gentk-{name}/*/*.py"))
    assert 0 < sum(len(path.read_text("utf-8").splitlines()) for path in paths) < 200


def test_lora_starts_at_the_base_and_exports_only_adapters(examples, diffusion_base, run_ok):
    from diffusers import DDIMPipeline, DDIMScheduler, UNet2DModel

    def sample_images(out, *flags):
        run_ok("sample", "diffusers", "-n", 2, "--solver-steps", 3, "--out", out, *flags)
        return np.array(read_result_images(Path(out)), int)

    untrained = sample_images("untrained", "--base", diffusion_base)
    pipeline = DDIMPipeline(
        UNet2DModel.from_pretrained(diffusion_base),
        DDIMScheduler.from_pretrained(diffusion_base, timestep_spacing="trailing"),
    )
    generators = [torch.Generator().manual_seed(derive_seed(0, row)) for row in range(2)]
    expected = np.array(pipeline(2, generators, num_inference_steps=3).images)
    assert np.abs(untrained - expected).max() <= 1

    flags = ("--data", write_images("images", 12), "--size", 8, "--steps", 10)
    run_ok("train", "diffusers", "--base", diffusion_base, *flags, "--out", "run")
    run_ok("export", "run", "exported")
    tensors, _ = serialization.load_file(Path("exported/model.safetensors"))
    assert tensors
    assert all(".lora_" in name for name in tensors)
    trained = sample_images("trained")
    assert not np.array_equal(trained, untrained)
    assert np.array_equal(trained, sample_images("from-export", "--run", "exported"))
    assert Path("exported/samples.png").exists()


def test_lora_passes_the_conformance_checks(examples, diffusion_base, untrained_backbones):
    """The checks include exact resume, and KID on a backbone with random weights."""
    models = get_registry().models
    overrides = {"size": 8, "data": "builtin:portraits,rows=16"}
    spec = dataclasses.replace(models["diffusers"].spec, briefly=overrides)
    models["diffusers"] = dataclasses.replace(models["diffusers"], spec=spec)
    assert "resume" in run_checks(Checker("diffusers", base=diffusion_base))


def test_vlm_captions_and_is_scored_without_a_run(examples, vlm_base, run_ok):
    references = [["a red bird", "a cat"], ["blue cat", "a cat sits"], ["red bird sits"]]
    for index, captions in enumerate(references):
        Path(write_images("images", 3), f"{index}.txt").write_text("\n".join(captions))
    flags = ("--base", vlm_base, "--max-tokens", 6)
    run_ok("sample", "vlm", *flags, "--input", "images", "-n", 3, "--out", "out")
    caption_sets = [row["captions"] for row in read_json_lines("out/metadata.jsonl")]
    assert [len(captions) for captions in caption_sets] == [3, 3, 3]
    assert any(len(set(captions)) > 1 for captions in caption_sets)

    result = json.loads(run_ok("eval", "vlm", *flags, "--data", "images", "--json").stdout)
    expected = score_captions([captions[:1] for captions in caption_sets], references)
    assert result["metrics"] == {s.name: s.value for s in expected if isinstance(s, Score)}
    assert result["metrics"]["cider"] > 0
    model = api.load("pretrained:vlm", base=vlm_base)
    assert "div2" in model.evaluate(data="images", captions=2, max_tokens=6).metrics
    assert "train" not in run_checks(Checker("vlm", base=vlm_base))


def test_pretrained_template_is_the_tutorials_wrapper(diffusion_base, run_ok, monkeypatch):
    run_ok("plugin", "new", "ddpm", "--pretrained")
    source = Path("gentk-ddpm/gentk_ddpm/__init__.py").read_text("utf-8")
    tutorial = (ROOT / "docs/plugin-tutorial.md").read_text("utf-8")
    assert source in re.findall(r"```python\n(.*?)```", tutorial, re.S)
    assert len(source.splitlines()) < 40
    with install_plugins(monkeypatch, {"ddpm": "gentk_ddpm"}, "gentk-ddpm"):
        checks = run_checks(Checker("ddpm", base=diffusion_base))
    assert checks == ["import", "options", "sample"]
