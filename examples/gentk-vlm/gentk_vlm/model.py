"""Prompting the model, one image at a time, so that no caption depends on its batch."""

from collections.abc import Iterator
from pathlib import Path

import torch
from PIL import Image
from torch import nn
from transformers import AutoModelForImageTextToText, AutoProcessor
from transformers.utils import logging

from gentk.report import Tile
from gentk.sampling import Output, Result, SampleJob, Text
from gentk.scoring import EvalJob, Measure, score_captions
from gentk_vlm.options import CaptionOptions, EvalOptions

MAX_IMAGE_SIZE = 1024  # of the copy that is saved with the results


class Captioner(nn.Module):
    def __init__(self, base: Path) -> None:
        super().__init__()
        logging.disable_progress_bar()  # gentk shows its own
        self.processor = AutoProcessor.from_pretrained(base, trust_remote_code=False)
        self.vlm = AutoModelForImageTextToText.from_pretrained(
            base, dtype=torch.float32, use_safetensors=True, trust_remote_code=False
        )

    def generate_caption(
        self, image: Image.Image, flags: CaptionOptions, index: int, rng: torch.Generator
    ) -> str:
        """Decode greedily if `index` is 0, and otherwise sample with the seed of `rng`."""
        content = [{"type": "image"}, {"type": "text", "text": flags.prompt}]
        prompt = self.processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        )
        inputs = self.processor(
            text=prompt, images=[image], do_image_splitting=False, return_tensors="pt"
        ).to(self.vlm.device)
        torch.manual_seed(rng.initial_seed())  # `generate` takes no generator
        sampling = {"do_sample": True, "temperature": flags.temperature} if index else {}
        tokens = self.vlm.generate(
            **inputs, max_new_tokens=flags.max_tokens, **{"do_sample": False} | sampling
        )
        new_tokens = tokens[0, inputs["input_ids"].shape[1] :]
        return " ".join(self.processor.decode(new_tokens, skip_special_tokens=True).split())


def generate_results(job: SampleJob[Captioner, CaptionOptions]) -> Iterator[Output]:
    count, captions = job.settings.n or 1, list[str]()
    for source, images in job.originals("image"):  # every input comes `count` times
        image, index = images["image"], len(captions)
        rng = job.rng(source.name, index)
        captions.append(job.model.generate_caption(image, job.flags, index, rng))
        if len(captions) == count:
            image.thumbnail((MAX_IMAGE_SIZE, MAX_IMAGE_SIZE))
            tiles = [Tile(image, source.name, captions)]
            yield Text("\n  ".join([source.name, *captions]))
            yield Result(image=image, input=source, facts={"captions": captions}, tiles=tiles)
            captions = []


def compute_metrics(job: EvalJob[Captioner, EvalOptions]) -> Iterator[Measure]:
    caption_sets = []
    for rows in job.in_batches(len(job.data)):
        for row, pixels in zip(rows, job.data.originals("image", rows), strict=True):
            image = Image.fromarray(pixels)
            caption_sets.append(
                [
                    job.model.generate_caption(image, job.flags, index, job.rng(row, index))
                    for index in range(job.flags.captions)
                ]
            )
    return score_captions(caption_sets, job.data.values("captions"))
