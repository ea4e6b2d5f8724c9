"""`gentk sample tdgan`: encode once, replace some codes, and decode."""

import itertools
import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gentk.errors import GentkError
from gentk.report import Tile
from gentk.sampling import Animation, Input, Output, Result, SampleJob, Sheet, Text
from gentk_tdgan.model import TdGan
from gentk_tdgan.networks import Codes, Encoding
from gentk_tdgan.options import SampleOptions
from gentk_tdgan.tags import sort_values
from gentk_tdgan.visualization import MAX_GRID_ROWS, arrange_sweep

Job = SampleJob[TdGan, SampleOptions]
_DEFAULT_FRAME_COUNT, _EXAMPLE_COUNT, _MAX_ANIMATION_COUNT = 8, 4, 8
_MAX_RESULTS_PER_INPUT = 100_000


@dataclass(frozen=True)
class CodeEdit:
    """Interpolates one factor's current code towards `code`, by `fraction` in [0, 1]."""

    factor: str
    code: Tensor
    value: str
    kind: str = "tags"  # its key in metadata.jsonl
    fraction: float = 1.0
    source: Encoding | None = None  # the image that a copied code is from

    @property
    def label(self) -> str:
        prefixes = {"towards": f"{self.fraction:.0%} to ", "copied": "of "}
        return f"{self.factor} {prefixes.get(self.kind, '')}{self.value}"


def generate_outputs(job: Job) -> Iterator[Output]:
    if job.flags.predict:
        yield from _predict_tags(job)
        return
    fixed, axes = _parse_edits(job)
    edited_factors = {edit.factor for edit in fixed} | {
        axis[0].factor for axis in axes if axis[0].kind == "tags"
    }
    factors = job.model.tags.factors
    random_factors = factors if job.flags.from_tags else [] if job.flags.edits else factors[1:]
    tables = {f: job.model.compute_code_table(f) for f in random_factors if f not in edited_factors}
    grid: list[list[Tile]] = []
    for index, (source, encoding, rng) in enumerate(_encode_inputs(job, swept=bool(axes))):
        random_edits = [_sample_edit(job, factor, table, rng) for factor, table in tables.items()]
        variants = [[*random_edits, *fixed, *swept] for swept in itertools.product(*axes)]
        input_tiles = [Tile(encoding.images[0], "input", keep_color=True)] if encoding else []
        tiles = []
        for code_edits, generated in zip(
            variants, _decode_variants(job, encoding, variants), strict=True
        ):
            tile = Tile(generated, ", ".join(edit.label for edit in code_edits[-len(axes) :]))
            if axes and index < _MAX_ANIMATION_COUNT:
                tiles.append(tile)
            result_tiles = () if axes else [*input_tiles, tile]
            yield Result(
                image=generated, input=source, facts=_build_metadata(code_edits), tiles=result_tiles
            )
        if tiles:
            yield Animation(f"sweep-{index + 1}", tiles[:: 1 + len(tiles) // 512])
            if len(grid) < MAX_GRID_ROWS:
                grid += arrange_sweep(input_tiles, tiles, [len(axis) for axis in axes])
    if grid:
        yield Sheet("grid", grid)


def _parse_edits(job: Job) -> tuple[list[CodeEdit], list[list[CodeEdit]]]:
    """Return the edits that apply to every result, and the edits along each sweep axis."""
    model, flags, tags = job.model, job.flags, job.model.tags

    def parse_edit(argument: str, flag: str) -> CodeEdit:
        factor, value = tags.parse_assignment(argument, flag)
        index = tags.find_value_index(factor, value)
        return CodeEdit(factor, model.compute_code_table(factor)[index], tags.values[factor][index])

    fixed, axes = [parse_edit(argument, "--set") for argument in flags.set], []
    for factor, file in (tags.parse_assignment(argument, "--copy") for argument in flags.copy):
        source = model.disentangler(job.read_first_row(file, "image")["image"])
        code = source.codes[factor][0]
        fixed.append(CodeEdit(factor, code, job.format_path(file), "copied", source=source))
    for factor in (tags.parse_factor(argument, "--sweep") for argument in flags.sweep):
        if not tags.values[factor]:
            raise GentkError(f"--sweep {factor}: the model was trained without that tag.")
        codes = dict(zip(tags.values[factor], model.compute_code_table(factor), strict=True))
        axes.append([CodeEdit(factor, codes[value], value) for value in sort_values(list(codes))])
    edited_factors = [edit.factor for edit in (*fixed, *(axis[0] for axis in axes))]
    for factor in edited_factors:
        if edited_factors.count(factor) > 1:
            raise GentkError(
                f"{factor} is specified twice among --set, --copy and --sweep. Keep one."
            )
    if flags.towards:
        end, last = (
            parse_edit(flags.towards, "--towards"),
            (flags.frames or _DEFAULT_FRAME_COUNT) - 1,
        )
        axes.append(
            [
                CodeEdit(end.factor, end.code, end.value, "towards", n / last)
                for n in range(last + 1)
            ]
        )
    if math.prod(map(len, axes)) > _MAX_RESULTS_PER_INPUT:
        raise GentkError(
            f"--sweep and --frames give over {_MAX_RESULTS_PER_INPUT:,} results per input."
        )
    return fixed, axes


def _encode_inputs(
    job: Job, *, swept: bool
) -> Iterator[tuple[Input | None, Encoding | None, torch.Generator]]:
    if job.flags.from_tags:
        if job.has_inputs:
            raise GentkError("--from-tags uses no input image. Omit --input.")
        for index in range(job.settings.n or (1 if job.flags.edits else job.count)):
            yield None, None, job.rng(index)
        return
    if job.has_inputs and job.flags.edits and (job.settings.n or 1) > 1:
        raise GentkError("tdgan has no noise, so -n would repeat one result. Leave it out.")
    limits_examples = swept and not (job.has_inputs or job.settings.n)
    for inputs, batch in job.inputs("image", max_count=_EXAMPLE_COUNT if limits_examples else None):
        encoding = job.model.disentangler(batch["image"])
        for row, (source, image) in enumerate(zip(inputs, batch["image"], strict=True)):
            # Similar inputs, such as video frames, get the same tags. Stored examples vary.
            key = "tags" if job.has_inputs else _compute_pixel_checksum(image)
            rng = job.rng(key, source.sample_index)
            yield source, encoding.select_rows([row]), rng


def _compute_pixel_checksum(image: Tensor) -> int:
    """Divide by 255 on the CPU: CUDA's quotients differ in the last bit."""
    return zlib.crc32(((255 * image).round().cpu() / 255).contiguous().numpy())


def _sample_edit(job: Job, factor: str, table: Tensor, rng: torch.Generator) -> CodeEdit:
    if not len(table):
        raise GentkError(
            f"--from-tags needs an object, but the model was trained with --tags"
            f" {job.model.options.tags}, which has no {factor} column. Pass --copy {factor}=FILE,"
            " or replace --from-tags with --input FILE."
        )
    index = int(torch.randint(len(table), (), generator=rng))
    return CodeEdit(factor, table[index], job.model.tags.values[factor][index])


def _decode_variants(
    job: Job, source: Encoding | None, variants: Sequence[Sequence[CodeEdit]]
) -> Iterator[Tensor]:
    identity_factor = job.model.tags.factors[0]
    codes = {factor: code[0] for factor, code in source.codes.items()} if source else {}
    for edit in variants[0]:  # the appearance follows the identity, whose edit all variants share
        if edit.factor == identity_factor and edit.kind != "towards":
            source = edit.source

    def apply_edits(code_edits: Sequence[CodeEdit]) -> Codes:
        variant_codes = dict(codes)
        for edit in code_edits:
            variant_codes[edit.factor] = variant_codes.get(edit.factor, edit.code).lerp(
                edit.code, edit.fraction
            )
        return variant_codes

    def get_source_weight(code_edits: Sequence[CodeEdit]) -> float:
        edits = (edit for edit in code_edits if edit.factor == identity_factor)
        return 1 - sum(edit.fraction for edit in edits if edit.kind == "towards")

    for rows in job.in_batches(len(variants)):
        edited = [apply_edits(variants[row]) for row in rows]
        stacked = {
            f: torch.stack([variant_codes[f] for variant_codes in edited]) for f in edited[0]
        }
        weights = stacked[identity_factor].new_tensor(
            [get_source_weight(variants[n]) for n in rows]
        )
        sources = source.select_rows([0] * len(rows)) if source else None
        yield from job.model.decode_images(stacked, sources, weights).cpu()


def _build_metadata(code_edits: Sequence[CodeEdit]) -> dict[str, Any]:
    metadata: dict[str, Any] = {"tags": {}}
    for edit in code_edits:
        metadata.setdefault(edit.kind, {})[edit.factor] = edit.value
        if edit.kind == "towards":
            metadata["share"] = edit.fraction
    return metadata


def _predict_tags(job: Job) -> Iterator[Output]:
    """Predict per factor the value whose code is nearest; for a new object, the most similar."""
    model = job.model
    tables = {factor: model.compute_code_table(factor) for factor in model.options.tag_columns}
    for inputs, batch in job.inputs("image"):
        codes = model.disentangler(batch["image"]).codes
        nearest = {
            f: torch.cdist(codes[f], table).argmin(1).tolist() for f, table in tables.items()
        }
        for row, (source, image) in enumerate(zip(inputs, batch["image"], strict=True)):
            tags = {f: model.tags.values[f][indices[row]] for f, indices in nearest.items()}
            description = ", ".join(f"{factor}={value}" for factor, value in tags.items())
            yield Text(f"{source.name}: {description}")
            yield Result(
                image=image,
                input=source,
                facts={"tags": tags},
                tiles=[Tile(image, description)],
                keep_color=True,
            )
