"""Decoding algorithms. Every caption has from 1 to `max_length` words."""

import copy

import torch
from torch import Tensor
from torch.nn import functional

from gentk_capgan.networks import NOISE_SIZE, Generator, IncrementalDecoder

TEMPERATURE = 0.5  # τ affects only the gradient
#: The paper's caption count per image, and its beam width.
CAPTION_COUNT = 5


def sample_gumbel(
    generator: Generator, features: Tensor, beta: float, max_length: int, *, static: bool = False
) -> tuple[Tensor, Tensor]:
    """Sample by straight-through Gumbel-softmax. Return one-hots (B, T, V) and lengths (B,).

    The gradient is that of y = softmax((β · logits + g) / τ), through the later tokens too.
    With `static`, finished captions are masked instead of dropped, so no shape depends on data.
    """
    batch_size, device = len(features), features.device
    decoder = IncrementalDecoder(
        generator, features, torch.randn(batch_size, NOISE_SIZE, device=device)
    )
    word, rows = (
        decoder.embeddings[0].expand(batch_size, -1),
        torch.arange(batch_size, device=device),
    )
    lengths, one_hots = torch.zeros_like(rows), []
    is_active = torch.ones_like(rows, dtype=torch.bool)
    for position in range(max_length + 1):
        logits = beta * decoder.predict_logits(word)
        gumbel = torch.rand_like(logits).clamp_(1e-10, 1 - 1e-7).log_().neg_().log_().neg_()
        scores = _mask_logits(logits + gumbel, position, max_length)
        soft, token = (scores / TEMPERATURE).softmax(1).to(word.dtype), scores.argmax(1)
        one_hot = (soft - soft.detach()).scatter_add(1, token[:, None], soft.new_ones(len(rows), 1))
        if static:
            one_hots.append(one_hot * is_active[:, None])
            lengths += is_active
            is_active, word = is_active & (token > 0), one_hot @ decoder.embeddings
            continue
        one_hots.append(
            one_hot.new_zeros(batch_size, one_hot.shape[1]).index_copy(0, rows, one_hot)
        )
        lengths[rows] += 1
        if not len(unfinished := token.nonzero()[:, 0]):
            break
        decoder.select_rows(unfinished)
        rows, word = rows[unfinished], one_hot.index_select(0, unfinished) @ decoder.embeddings
    return torch.stack(one_hots, 1), lengths


def sample_tokens(
    generator: Generator, features: Tensor, beta: float, uniforms: Tensor | None, max_length: int
) -> tuple[Tensor, Tensor]:
    """Return tokens (B, n, T) and log-probabilities (B, n) under softmax(β · logits), descending.

    `uniforms` (B, n, max_length + 1), in [0, 1), select the tokens; None decodes greedily.
    Captions of one image share the computation of their common prefix.
    """
    caption_count, device = 1 if uniforms is None else uniforms.shape[1], features.device
    decoder, rows = (
        IncrementalDecoder(generator, features),
        torch.arange(len(features) * caption_count, device=device),
    )
    prefix = rows // caption_count  # the decoder row of each unfinished caption
    tokens, totals = rows.new_zeros(len(rows), max_length + 1), features.new_zeros(len(rows))
    last_tokens = rows.new_zeros(len(features))
    for position in range(max_length):
        probabilities = _mask_logits(
            beta * decoder.predict_logits(decoder.embeddings[last_tokens]), position, max_length
        ).softmax(1)
        vocabulary_size = probabilities.shape[1]
        if uniforms is None:
            token = probabilities.argmax(1)[prefix]
        else:
            cumulative = probabilities.cumsum(1).index_select(0, prefix)
            token = _invert_cdf(cumulative, uniforms.flatten(0, 1)[rows, position])
        tokens[rows, position] = token
        totals[rows] += probabilities[prefix, token].log()
        if not len(unfinished := token.nonzero()[:, 0]):
            break
        prefix_ids, prefix = (prefix * vocabulary_size + token)[unfinished].unique(
            return_inverse=True
        )
        decoder.select_rows(prefix_ids // vocabulary_size)
        rows, last_tokens = rows[unfinished], prefix_ids % vocabulary_size
    return _sort_captions(
        tokens.view(-1, caption_count, max_length + 1), totals.view(-1, caption_count)
    )


def sample_distinct_tokens(
    generator: Generator,
    features: Tensor,
    beta: float,
    uniforms: Tensor,
    max_length: int,
    penalty: float,
) -> tuple[Tensor, Tensor]:
    """Like `sample_tokens`, but each set of five captions is decoded in sequence.

    A word's logit is reduced by `penalty` for each time that it has followed the previous word in
    the set. The log-probabilities exclude that penalty. Not in the paper.
    """
    batch_size, caption_count = uniforms.shape[:2]
    uniforms = functional.pad(uniforms, (0, 0, 0, -caption_count % CAPTION_COUNT))
    features = features.repeat_interleave(uniforms.shape[1] // CAPTION_COUNT, 0)
    uniforms = uniforms.view(len(features), CAPTION_COUNT, -1)
    tokens = torch.zeros_like(uniforms, dtype=torch.long)
    totals = features.new_zeros(len(features), CAPTION_COUNT)
    all_rows = torch.arange(len(features), device=features.device)
    start_decoder = IncrementalDecoder(generator, features)
    start_tokens = torch.zeros_like(all_rows)
    start_logits = start_decoder.predict_logits(start_decoder.embeddings[start_tokens])
    for index in range(min(caption_count, CAPTION_COUNT)):
        decoder, rows, token = copy.copy(start_decoder), all_rows, start_tokens
        for position in range(max_length):
            logits = decoder.predict_logits(decoder.embeddings[token]) if position else start_logits
            logits = _mask_logits(beta * logits, position, max_length)
            words = tokens[rows, : index + 1].flatten(1)
            # Every caption ends with a 0, which is also the start token of the next.
            is_repeat = (words.roll(1, 1) == token[:, None]) & (words > 0)
            penalized = logits.scatter_add(1, words, -beta * penalty * is_repeat)
            token = _invert_cdf(penalized.softmax(1).cumsum(1), uniforms[rows, index, position])
            tokens[rows, index, position] = token
            totals[rows, index] += logits.log_softmax(1).gather(1, token[:, None])[:, 0]
            if not len(unfinished := token.nonzero()[:, 0]):
                break
            decoder.select_rows(unfinished)
            rows, token = rows[unfinished], token[unfinished]
    return _sort_captions(
        tokens.view(batch_size, -1, max_length + 1)[:, :caption_count],
        totals.view(batch_size, -1)[:, :caption_count],
    )


def run_beam_search(
    generator: Generator, features: Tensor, beta: float, width: int, max_length: int
) -> tuple[Tensor, Tensor]:
    """Return tokens (B, width, T) and log-probabilities (B, width), descending.

    A finished caption stays in the beam until it is outscored. An unfilled entry scores −∞.
    """
    batch_size, device = len(features), features.device
    decoder = IncrementalDecoder(generator, features)
    tokens = torch.zeros(batch_size, width, max_length + 1, dtype=torch.long, device=device)
    totals = functional.pad(features.new_zeros(batch_size, 1), (0, width - 1), value=-torch.inf)
    beam_offsets = torch.arange(batch_size, device=device)[:, None] * width
    rows, token = beam_offsets[:, 0], tokens[:, 0, 0]  # of the unfinished captions
    for position in range(max_length):
        log_probabilities = _mask_logits(
            beta * decoder.predict_logits(decoder.embeddings[token]), position, max_length
        ).log_softmax(1)
        # Only the top `width` tokens matter. A finished caption can only repeat its end token.
        top_scores, words = log_probabilities.topk(
            candidate_count := min(width, log_probabilities.shape[1])
        )
        increments = functional.pad(
            top_scores.new_zeros(batch_size * width, 1), (0, candidate_count - 1), value=-torch.inf
        )
        increments[rows] = top_scores
        words = words.new_zeros(increments.shape).index_copy_(0, rows, words).view(batch_size, -1)
        totals, top_indices = (totals.view(-1, 1) + increments).view(batch_size, -1).topk(width)
        parents = top_indices // candidate_count
        tokens = tokens.take_along_dim(parents[:, :, None], 1)
        tokens[:, :, position] = words.gather(1, top_indices) * totals.isfinite()
        unfinished = tokens[:, :, position].flatten().nonzero()[:, 0]
        if not len(unfinished):
            break
        decoder.select_rows(
            torch.searchsorted(rows.contiguous(), (beam_offsets + parents).flatten()[unfinished])
        )
        rows, token = unfinished, tokens[:, :, position].flatten()[unfinished]
    return tokens, totals


def _invert_cdf(cumulative: Tensor, uniforms: Tensor) -> Tensor:
    """Return the token (B,) that `uniforms` (B,) select from `cumulative` probabilities (B, V)."""
    tokens = torch.searchsorted(cumulative, uniforms[:, None] * cumulative[:, -1:], right=True)
    return tokens[:, 0].clamp(max=cumulative.shape[1] - 1)


def _sort_captions(tokens: Tensor, totals: Tensor) -> tuple[Tensor, Tensor]:
    totals, order = totals.sort(dim=1, descending=True, stable=True)
    return tokens.take_along_dim(order[:, :, None], 1), totals


def _mask_logits(scores: Tensor, position: int, max_length: int) -> Tensor:
    if position == 0:
        scores[:, 0].fill_(-torch.inf)
    elif position == max_length:  # force the end token, as for a truncated human caption
        scores[:, 1:].fill_(-torch.inf)
    return scores
