"""`gentk sample capgan`"""

import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gentk.errors import GentkError
from gentk.report import Tile
from gentk.sampling import Input, Output, Result, SampleJob, Text
from gentk_capgan.decoding import CAPTION_COUNT
from gentk_capgan.model import CapGan
from gentk_capgan.options import SampleOptions

Job = SampleJob[CapGan, SampleOptions]
_MAX_CAPTION_COUNT, _CAPTION_BATCH_SIZE = 1000, 2048


def generate_outputs(job: Job) -> Iterator[Output]:
    return _score_captions(job) if job.flags.score else _caption_images(job)


def _caption_images(job: Job) -> Iterator[Output]:
    model, flags = job.model, job.flags
    count = job.settings.n or (1 if flags.decoding == "greedy" else CAPTION_COUNT)
    if count > 1 and flags.decoding == "greedy":
        raise GentkError(f"--decoding greedy gives one caption, not -n {count}. Omit -n.")
    if count > _MAX_CAPTION_COUNT:
        raise GentkError(
            f"-n, the captions per image, must be at most {_MAX_CAPTION_COUNT:,}, not {count}."
        )
    generator = model.get_captioner(flags.captioner)
    penalty = flags.repetition_penalty if flags.decoding == "sample" else 0
    beta = flags.beta or model.options.get_sampling_beta(penalty)
    for inputs, images, features, novelties in _encode_inputs(job):
        # Similar inputs, such as video frames, get the same noise. Stored examples vary.
        keys = [
            "captions" if job.has_inputs else zlib.crc32(image.cpu().contiguous().numpy())
            for image in images
        ]
        rngs = [job.rng(key) for key in keys]  # caption i uses row i of the generator's output
        for start in range(0, len(inputs), step := _CAPTION_BATCH_SIZE // count):
            part = slice(start, start + step)
            generated = model.generate_captions(
                generator, features[part], flags.decoding, beta, count, rngs[part], penalty
            )
            for source, image, novelty, caption_set, scores in zip(
                inputs[part], images[part], novelties[part], *generated, strict=True
            ):
                captions = [model.vocabulary.tokenizer.join(words) for words in caption_set]
                metadata = {"captions": captions, "log_probabilities": _round_scores(scores)}
                yield from _build_outputs(job, source, image, novelty, captions, metadata)


def _score_captions(job: Job) -> Iterator[Output]:
    """Yield the discriminator's probability of real for each caption, and for the set."""
    model, captions = job.model, job.flags.score
    if not (model.discriminator and model.branched):
        raise GentkError("--score needs a discriminator. Train with --method adversarial.")
    if job.settings.n:
        raise GentkError("-n has no effect with --score. Leave it out.")
    discriminator, tokens = model.discriminator, model.vocabulary.encode_captions(captions).long()
    for caption, row in zip(captions, tokens, strict=True):
        if not row.any():
            raise GentkError(f"The model knows no word of --score {caption!r}. Reword it.")
    tokenizer = model.vocabulary.tokenizer
    if unknown := dict.fromkeys(w for caption in captions for w in tokenizer.find_unknown(caption)):
        job.notify(f"Unknown words are ignored: {', '.join(unknown)}.")
    if truncated_count := tokenizer.count_truncated(captions):
        job.notify(tokenizer.format_truncation(truncated_count, len(captions)))
    tokens = tokens.to(model.branched.device)[None]
    s = discriminator.encode_tokens(tokens)[0]

    def compute_probabilities(sets: Tensor, x: Tensor) -> list[float]:
        mask = torch.ones(sets.shape[:2], dtype=torch.bool, device=sets.device)
        f = discriminator.compute_distances(sets, x.expand(len(sets), -1), mask)
        return _round_scores(
            discriminator.compute_logits(f, mask, any_order=True).sigmoid().tolist()
        )

    for inputs, images, features, novelties in _encode_inputs(job):
        image_vectors = discriminator.encode_images(features)
        for source, image, novelty, x in zip(inputs, images, novelties, image_vectors, strict=True):
            caption_scores, (set_score,) = (
                compute_probabilities(s[:, None], x),
                compute_probabilities(s[None], x),
            )
            lines = [
                f"{score:.2f}  {text}" for score, text in zip(caption_scores, captions, strict=True)
            ]
            if len(captions) > 1:
                lines.append(f"{set_score:.2f}  as a set")
            metadata = {"captions": captions, "scores": caption_scores, "set_score": set_score}
            yield from _build_outputs(job, source, image, novelty, lines, metadata)


def _encode_inputs(
    job: Job,
) -> Iterator[tuple[Sequence[Input], Tensor, Tensor, Sequence[float | None]]]:
    """Yield batches of inputs, images, standardized features and novelty scores, if available."""
    features, detector = job.model.features, job.model.novelty
    for inputs, batch in job.read_inputs_once("image"):
        raw_features = features.extract_batch(batch["image"])
        novelties = detector(raw_features).tolist() if detector.is_fitted else [None] * len(inputs)
        yield inputs, batch["image"], features.standardize_features(raw_features), novelties


def _build_outputs(
    job: Job,
    source: Input,
    image: Tensor,
    novelty: float | None,
    lines: Sequence[str],
    metadata: dict[str, Any],
) -> Iterator[Output]:
    tile_lines = lines
    if novelty is not None:
        novelty = round(novelty, 2)
        metadata = metadata | {"novelty": novelty, "out_of_distribution": novelty > 1}
        if novelty > 1:
            tile_lines = ["(unlike the training data)", *lines]
            job.notify(
                f"{source.name} is unlike the training data (novelty {novelty:.2f}, threshold 1),"
                " so its result may be wrong."
            )
    left, top, right, bottom = source.crop.box
    extents = (bottom - top, right - left)  # restore the input's aspect ratio
    shape = [max(1, round(image.shape[-1] * extent / max(extents))) for extent in extents]
    resized = functional.interpolate(image[None], shape, mode="bilinear", antialias=True)[0]
    yield Text("\n  ".join([source.name, *lines]))
    yield Result(
        image=resized, input=source, facts=metadata, tiles=[Tile(resized, source.name, tile_lines)]
    )


def _round_scores(values: Sequence[float]) -> list[float]:
    return [round(value, 4) for value in values]
