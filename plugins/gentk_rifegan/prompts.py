"""Reading and validating the prompts of `gentk sample`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gentk.data import read_lines, tokenize
from gentk.plugin import GentkError
from gentk.sampling import Input, SampleJob
from gentk_rifegan.caption_reader import CaptionReader
from gentk_rifegan.model import RiFeGan
from gentk_rifegan.options import MAX_CAPTIONS, SampleOptions

type Job = SampleJob[RiFeGan, SampleOptions]
_MAX_LISTED_ITEMS = 40


@dataclass(frozen=True)
class Prompt:
    captions: tuple[str, ...]
    input: Input | None = None


def read_prompts(job: Job, reader: CaptionReader) -> Iterator[Prompt]:
    """Return one prompt per result. `--caption` and `--prompts` are validated immediately."""
    flags = job.flags
    if not (flags.caption or flags.prompts):
        if not (job.has_inputs or job.has_examples):
            raise GentkError("This model has no stored examples. Pass --caption TEXT.")
        return _read_row_prompts(job, reader)
    if job.has_inputs or job.settings.split:
        raise GentkError("--input and --split have no effect with --caption or --prompts.")
    prompts = [flags.caption]
    if flags.prompts:
        prompts = [(line,) for line in _read_prompt_file(job, reader, flags.prompts)]
    validate_captions(job, reader, [caption for captions in prompts for caption in captions])
    return (Prompt(captions) for captions in prompts for _ in range(job.settings.n or 1))


def validate_captions(job: Job, reader: CaptionReader, captions: list[str]) -> None:
    """Raise for an unreadable caption, and report unknown words and out-of-domain captions."""
    for caption in captions:
        if not tokenize(caption):
            raise GentkError(f"The caption {caption[:80]!r} is empty. Describe an image.")
        if not reader.is_readable(caption):
            raise _build_unknown_words_error(job, repr(caption[:200]))
    _report_omitted_tokens(job, reader, captions)
    matches = {caption: reader.match_sentence(caption) for caption in captions}
    if distant := [text for text, match in matches.items() if match and match.is_out_of_domain]:
        listed = _format_list([repr(caption[:80]) for caption in distant])
        job.notify(f"Far from all training captions, so the image may not match: {listed}")


def _read_prompt_file(job: Job, reader: CaptionReader, path: Path) -> list[str]:
    """Return the readable lines of `path`, and report the others."""
    if not (lines := read_lines(path)):
        raise GentkError(f"{path} is empty. Write a caption on each line.")
    if skipped := [line for line in lines if not reader.is_readable(line)]:
        if len(skipped) == len(lines):
            raise _build_unknown_words_error(job, f"any line in {path}")
        job.notify(
            f"Skipped {len(skipped):,} of {len(lines):,} prompts in {path} that have no word in the"
            f" vocabulary: {_format_list([repr(line[:80]) for line in skipped])}"
        )
    return list(filter(reader.is_readable, lines))


def _build_unknown_words_error(job: Job, subject: str) -> GentkError:
    examples = ", ".join(job.model.vocabulary.words[2:22])
    return GentkError(f"The model knows no word of {subject}. It knows words such as: {examples}.")


def _read_row_prompts(job: Job, reader: CaptionReader) -> Iterator[Prompt]:
    max_count = (job.flags.num_captions or MAX_CAPTIONS) if job.flags.own_captions else 1
    used_captions: list[str] = []
    limited_count = 0
    for inputs, batch in job.inputs("image", "captions"):
        for row, captions in zip(inputs, batch["captions"], strict=True):
            if readable := tuple(filter(reader.is_readable, captions)):
                if not row.sample_index:
                    used_captions += readable[:max_count]
                    if job.flags.own_captions and len(readable) > max_count:
                        limited_count += 1
                yield Prompt(readable[:max_count], row)
            else:
                job.notify(f"Skipped: {row.name} has no caption with a word in the vocabulary")
    if limited_count:
        job.notify(f"Used only the first {max_count} captions of {limited_count:,} rows.")
    _report_omitted_tokens(job, reader, used_captions)


def _report_omitted_tokens(job: Job, reader: CaptionReader, captions: list[str]) -> None:
    tokenizer = reader.tokenizer
    substitutes = reader.find_substitutes(captions)
    if replaced := [f"{word} as {other}" for word, other in substitutes.items() if other]:
        job.notify(f"Read {_format_list(replaced)}")
    if omitted := [word for word, other in substitutes.items() if not other]:
        job.notify(f"Unknown words, left out: {_format_list(omitted)}")
    if truncated_count := tokenizer.count_truncated(map(reader.rewrite_caption, captions)):
        job.notify(tokenizer.format_truncation(truncated_count, len(captions)))


def _format_list(items: list[str]) -> str:
    omitted_count = len(items) - _MAX_LISTED_ITEMS
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(items[:_MAX_LISTED_ITEMS]) + suffix
