"""`gentk eval capgan`: diversity, always beside correctness."""

import functools
import itertools
from collections.abc import Iterator
from statistics import fmean

import numpy as np

from gentk.data import split_caption
from gentk.errors import GentkError
from gentk.metrics import text
from gentk.report import Plot
from gentk.scoring import (
    CaptionScorer,
    EvalJob,
    Measure,
    Score,
    Table,
    Unscored,
    build_caption_scores,
    tokenize_caption_sets,
)
from gentk_capgan.decoding import CAPTION_COUNT
from gentk_capgan.model import CapGan
from gentk_capgan.options import Captioner, Decoding, EvalOptions
from gentk_capgan.visualization import (
    Point,
    build_ratio_plot,
    build_trade_off_plot,
    compute_count_ratios,
)

Job = EvalJob[CapGan, EvalOptions]
Row = dict[str, float | None]
_COLUMNS = ("cider", "bleu4", "div1", "div2", "mbleu4", "vocabulary", "novel", "novel_repeats")
_BETAS = (1.0, 1.25, 1.5, 2.0, 3.0, 5.0)
_BATCH_MULTIPLE = 8  # of --batch-size: a caption needs far less memory than an image


def evaluate_model(job: Job) -> Iterator[Measure | Plot | Table]:
    scorer = Scorer(job)
    yield from scorer.compute_metrics()
    if job.settings.metric != ("gain",):
        yield scorer.build_diversity_table()
    if job.wants("gain"):
        yield from scorer.compute_gains()
        if job.flags.plots:
            curves = {name: scorer.compute_curve(name) for name in scorer.names}
            yield build_trade_off_plot(curves, scorer.human["div2"], scorer.human["cider"])
    if job.flags.plots and job.wants("novel") and scorer.training:
        sets = {
            str(name): scorer.get_captions(name, "sample", scorer.beta) for name in scorer.names
        }
        ratios = compute_count_ratios(scorer.training, {**sets, "people": scorer.reference_sets})
        yield build_ratio_plot(ratios)
        rows = [
            (name, *(ratio.chi_square for ratio in caption_set))
            for name, caption_set in ratios.items()
        ]
        yield Table("chi_square", ("χ² of counts", "words", "bigrams", "trigrams"), rows)


class Scorer:
    def __init__(self, job: Job) -> None:
        self.job, self.model = job, job.model
        options, penalty = job.model.options, job.flags.repetition_penalty
        self.penalty = options.repetition_penalty if penalty is None else penalty
        self.beta = job.flags.beta or options.get_sampling_beta(self.penalty)
        self.beam_beta = job.flags.beta or options.beta
        self.names = list(job.model.get_captioners())
        self.reference_sets = tokenize_caption_sets(job.data.values("captions"))
        images = (batch["image"] for batch in job.batches("image"))
        features = self.model.features
        self.features = features.standardize_features(
            features.extract_all(images, job.data.fingerprint)
        )
        try:
            training_captions = job.on_training_rows(2**62).data.values("captions")
        except GentkError:
            training_captions = []
        self.training = tokenize_caption_sets(training_captions)
        self.training_sentences = {
            caption for caption_set in self.training for caption in caption_set
        }
        self.training_sentences.update(
            self._normalize_caption(caption)
            for caption_set in training_captions
            for caption in caption_set
        )
        self.scorer = CaptionScorer(self.reference_sets, self.training_sentences)
        self.exact_matches = [
            {*references, *map(self._normalize_caption, captions)}
            for references, captions in zip(
                self.reference_sets, job.data.values("captions"), strict=True
            )
        ]
        self.get_captions = functools.cache(self._generate_captions)
        self.get_scores = functools.cache(self._score_decoding)
        self.get_point = functools.cache(self._compute_point)

    def compute_metrics(self) -> Iterator[Measure]:
        """Score the default generator's samples, with best, beam and human variants."""
        name = self.names[0]
        constant_sets = self.scorer.build_constant_sets(CAPTION_COUNT)
        baselines = self.scorer.score_sets(constant_sets)
        baselines["exact"] = self._compute_exact_match(constant_sets)
        sample_scores = self.get_scores(name, "sample", CAPTION_COUNT)
        rows = {
            "": sample_scores
            | {"exact": self._compute_exact_match(self.get_captions(name, "sample", self.beta))},
            "best": _select_metrics(self.get_scores(name, "sample", 1), "cider", "vocabulary"),
            "beam": _select_metrics(self.get_scores(name, "beam", 1), "cider", "bleu4"),
            "human": _select_metrics(self.human, "div1", "div2", "mbleu4"),
        }
        protocol = {"beta": self.beta, "repetition_penalty": self.penalty}
        for variant, row in rows.items():
            yield from build_caption_scores(row, baselines, protocol, variant)
        sets = self.get_captions(name, "sample", self.beta)
        yield from self.scorer.score_requested(sets, self.job.settings.metric, protocol)

    def build_diversity_table(self) -> Table:
        decodings: tuple[Decoding, ...] = ("beam", "sample")
        rows = {
            f"{name}, {decoding}, {caption_count} of 5": self.get_scores(
                name, decoding, caption_count
            )
            for name in reversed(self.names)
            for decoding in decodings
            for caption_count in (1, CAPTION_COUNT)
        }
        rows["people, 1 of 5"] = self.scorer.score_diversity(
            [caption_set[:1] for caption_set in self.reference_sets]
        )
        rows["people, 5 of 5"] = self.human
        cells = [[label, *map(row.get, _COLUMNS)] for label, row in rows.items()]
        return Table("diversity", ("captions", *_COLUMNS), cells)

    def compute_gains(self) -> Iterator[Measure | Table]:
        """Yield the ratio of the adversarial model's vocabulary size to the likelihood model's."""
        curves = {name: self.compute_curve(name) for name in self.names}
        rows = [[name, *point] for name, curve in curves.items() for point in curve]
        yield Table("trade_off", ("captioner", *Point._fields), rows)
        if len(self.names) < 2:
            yield Unscored("gain", "the run has only the likelihood model")
            return
        adversarial, likelihood = (self.get_point(name, self.beta) for name in self.names)
        baseline = (1.0, "the likelihood model")
        yield Score(
            "gain",
            adversarial.vocabulary / likelihood.vocabulary,
            "higher",
            *baseline,
            variant="equal_beta",
        )
        ciders, sizes = np.array(sorted((p.cider, p.vocabulary) for p in curves["likelihood"])).T
        if ciders[0] <= adversarial.cider <= ciders[-1]:
            gain = adversarial.vocabulary / float(np.interp(adversarial.cider, ciders, sizes))
            yield Score("gain", gain, "higher", *baseline, variant="equal_cider")
        else:
            reason = "no β from 1 to 5 gives the likelihood model the same CIDEr"
            yield Unscored("gain", reason, variant="equal_cider")

    def compute_curve(self, name: Captioner) -> list[Point]:
        return [self.get_point(name, beta) for beta in sorted({*_BETAS, self.beta})]

    @functools.cached_property
    def human(self) -> Row:
        """Leave-one-out scores of the reference captions."""
        sets = [caption_set[:CAPTION_COUNT] for caption_set in self.reference_sets]
        folds = text.compute_leave_one_out(sets)
        cider = fmean(others.cider(captions) for others, captions in folds) if folds else None
        row = self.scorer.score_diversity(sets)
        return {"cider": cider, "bleu4": row["mbleu4"]} | row

    def _generate_captions(
        self, name: Captioner, decoding: Decoding, beta: float
    ) -> text.CaptionSets:
        generator, sets = self.model.get_captioner(name), []
        for batches in itertools.batched(self.job.in_batches(len(self.features)), _BATCH_MULTIPLE):
            rows = range(batches[0].start, batches[-1].stop)
            features, rngs = self.features[rows.start : rows.stop], [self.job.rng(r) for r in rows]
            sets += self.model.generate_captions(
                generator, features, decoding, beta, CAPTION_COUNT, rngs, self.penalty
            )[0]
        join = self.model.vocabulary.tokenizer.join
        return tokenize_caption_sets([[join(tokens) for tokens in captions] for captions in sets])

    def _normalize_caption(self, caption: str) -> text.Caption:
        """Return the scoring tokens of the model's verbatim copy of `caption`, with no symbols."""
        tokenizer = self.model.vocabulary.tokenizer
        return text.tokenize_for_scoring(tokenizer.join(split_caption(caption, tokenizer.version)))

    def _score_decoding(self, name: Captioner, decoding: Decoding, caption_count: int) -> Row:
        sets = self.get_captions(
            name, decoding, self.beam_beta if decoding == "beam" else self.beta
        )
        return self.scorer.score_sets([caption_set[:caption_count] for caption_set in sets])

    def _compute_point(self, name: Captioner, beta: float) -> Point:
        sets = self.get_captions(name, "sample", beta)
        cider = fmean(map(self.scorer.references.cider, zip(*sets, strict=True)))
        return Point(beta, cider, text.div(sets, 2), text.count_distinct_words(sets))

    def _compute_exact_match(self, sets: text.CaptionSets) -> float:
        return fmean(
            c in reference_sets
            for caption_set, reference_sets in zip(sets, self.exact_matches, strict=True)
            for c in caption_set
        )


def _select_metrics(row: Row, *names: str) -> Row:
    return {name: row[name] for name in names}
