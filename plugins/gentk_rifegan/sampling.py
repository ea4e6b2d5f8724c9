"""`gentk sample rifegan`."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor
from torch.nn import functional

from gentk.plugin import GentkError
from gentk.report import Tile
from gentk.sampling import Animation, Output, Result, Sheet, Text
from gentk_rifegan.caption_reader import CaptionReader, EncodedPrompt
from gentk_rifegan.captions import concatenate_captions
from gentk_rifegan.knowledge import RetrievedCaption
from gentk_rifegan.matcher import average_directions
from gentk_rifegan.prompts import Job, Prompt, read_prompts, validate_captions
from gentk_rifegan.visualization import rank_words

_MAX_PRINTED_PROMPTS = 8  # metadata.jsonl has all of them
_DEFAULT_FRAME_COUNT = 8


@dataclass(frozen=True)
class _ImageRequest:
    prompt: Prompt
    retrieved: list[RetrievedCaption]
    tokens: Tensor  # the captions in use, (n, T)
    #: Seeds the noise by the prompt's words, so that it is independent of the other prompts.
    rng_key: tuple[object, ...]
    substitutes: dict[str, str | None]
    #: The enriched captions of `--towards`, and their interpolation weight.
    target_tokens: Tensor | None = None
    target_weight: float = 0.0


def generate_outputs(job: Job) -> Iterator[Output]:
    flags, model = job.flags, job.model
    _validate_method(job)
    if flags.match is not None:
        yield from _match_query(job, flags.match)
        return

    printed: set[tuple[str, ...]] = set()
    frames: list[Tile] = []  # of the first interpolation
    requests = enumerate(_build_requests(job))
    for batch in itertools.batched(requests, job.settings.batch_size):
        output = model.generate_images(
            [request.tokens for _, request in batch],
            [job.rng(*request.rng_key) for _, request in batch],
            truncation=flags.truncation,
            targets=[
                request.target_tokens for _, request in batch if request.target_tokens is not None
            ],
            target_weights=[request.target_weight for _, request in batch],
        )
        for row, (index, request) in enumerate(batch):
            if len(printed) < _MAX_PRINTED_PROMPTS and request.prompt.captions not in printed:
                printed.add(request.prompt.captions)
                yield from _format_captions(job, request)
            attention = [stage[row] for stage in output.attention]
            yield from _build_outputs(job, index, request, output.images[-1][row], attention)
            if flags.towards and index < (flags.frames or _DEFAULT_FRAME_COUNT):
                frames.append(Tile(output.images[-1][row]))
    if frames:
        yield Animation("interpolation", frames)


def _validate_method(job: Job) -> None:
    flags = job.flags
    uses_several = len(flags.caption) > 1 or flags.own_captions or flags.sweep
    uses_matcher = flags.greedy or flags.num_captions or flags.match is not None
    if not job.model.matcher and (uses_several or uses_matcher):
        method = job.model.options.method
        raise GentkError(f"This run's method, {method}, reads one caption and retrieves none.")


def _build_requests(job: Job) -> Iterator[_ImageRequest]:
    flags, model = job.flags, job.model
    total_count = (flags.num_captions or model.default_caption_count) if flags.enrich else 0
    if total_count == 1 and model.matcher and not flags.num_captions:
        job.notify("No caption is added: training had one per image. --num-captions adds some.")

    reader = CaptionReader(model)

    @functools.lru_cache(maxsize=1)  # the results of one prompt are consecutive
    def encode_prompt(captions: tuple[str, ...]) -> EncodedPrompt:
        return reader.encode_prompt(captions, total_count, greedy=flags.greedy)

    target_tokens, frame_count = None, flags.frames or _DEFAULT_FRAME_COUNT
    if flags.towards is not None:
        validate_captions(job, reader, [flags.towards])
        target_tokens = encode_prompt((flags.towards,)).enriched_tokens
    sample_counts: Counter[str] = Counter()
    for prompt in read_prompts(job, reader):
        encoded = encode_prompt(prompt.captions)
        words = " / ".join(" ".join(model.vocabulary.get_words(ids)) for ids in encoded.tokens)
        sample_counts[words] += 1
        request = _ImageRequest(
            prompt=prompt,
            retrieved=encoded.retrieved,
            tokens=encoded.enriched_tokens,
            rng_key=(words, sample_counts[words]),
            substitutes=reader.find_substitutes(prompt.captions),
            target_tokens=target_tokens,
        )
        if target_tokens is not None:
            for frame in range(frame_count):
                yield replace(request, target_weight=frame / (frame_count - 1))
        elif flags.sweep:
            for count in range(1, len(request.tokens) + 1):
                yield replace(request, tokens=request.tokens[:count])
        else:
            yield request


def _build_outputs(
    job: Job, index: int, request: _ImageRequest, image: Tensor, attention: Sequence[Tensor]
) -> Iterator[Output]:
    vocabulary = job.model.vocabulary
    captions = list(request.prompt.captions[: len(request.tokens)])
    retrieved = [
        {
            "caption": vocabulary.decode_caption(caption.tokens),
            "match": round(caption.match, 3),
            "cosine": round(caption.cosine, 3),
        }
        for caption in request.retrieved[: len(request.tokens) - len(captions)]
    ]
    metadata: dict[str, Any] = {"captions": captions, "retrieved": retrieved}
    if job.model.lexicon:
        metadata["substitutes"] = request.substitutes
    if job.flags.words:
        words = [vocabulary.get_words(ids) for ids in request.tokens]
        rankings = rank_words(words, attention, job.flags.words)
        metadata["words"] = [
            {
                "stage": ranking.stage,
                "caption": ranking.caption,
                "words": list(zip(ranking.words, ranking.scores, strict=True)),
            }
            for ranking in rankings
        ]
        rows = [ranking.render_tiles(image) for ranking in rankings]
        yield Sheet(f"attention/{index:05d}", rows, " + ".join(request.prompt.captions))
        if index < _MAX_PRINTED_PROMPTS:
            yield from (Text(ranking.format_line()) for ranking in rankings)
    label = " + ".join(captions)
    if job.flags.towards:
        metadata |= {"towards": job.flags.towards, "weight": round(request.target_weight, 4)}
        label = {0.0: label, 1.0: job.flags.towards}.get(request.target_weight, "")
    elif job.flags.sweep:
        label = f"{len(request.tokens)}: {retrieved[-1]['caption'] if retrieved else captions[-1]}"
    yield Result(
        image=image, input=request.prompt.input, facts=metadata, tiles=[Tile(image, label)]
    )


def _format_captions(job: Job, request: _ImageRequest) -> Iterator[Text]:
    yield from map(Text, request.prompt.captions)
    for caption in request.retrieved:
        text = job.model.vocabulary.decode_caption(caption.tokens)
        yield Text(f"  + {text}  (match {caption.match:.2f}, cosine {caption.cosine:.2f})")


def _match_query(job: Job, query: str) -> Iterator[Output]:
    model, captions = job.model, [query, *job.flags.caption]
    assert model.matcher
    reader = CaptionReader(model)
    validate_captions(job, reader, captions)
    tokens = reader.encode_prompt(captions).tokens
    conditions = model.compute_conditions(tokens)
    cosine = functional.cosine_similarity(conditions[:1], average_directions(conditions[None, 1:]))
    score = float(model.matcher(tokens[:1], concatenate_captions(tokens[None, 1:]), cosine))
    yield Text(f"match {score:.2f}, cosine {float(cosine):.2f}")
    yield Result(facts={"captions": captions[1:], "query": query, "match": round(score, 3)})
