"""The knowledge base of training captions, and enrichment of a prompt from it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk_rifegan.captions import UNKNOWN_ID, CaptionTable, concatenate_captions
from gentk_rifegan.matcher import MAX_CONTEXT_CAPTIONS, Matcher, average_directions

_SHORTLIST_SIZE, _MATCHED_IMAGE_COUNT = 24, 10


@dataclass(frozen=True)
class RetrievedCaption:
    index: int
    tokens: Tensor  # (max_length,)
    #: The matcher's score for the caption's image.
    match: float
    #: Between the caption and the prompt.
    cosine: float


class KnowledgeBase(nn.Module):
    tokens: Tensor
    starts: Tensor
    sentences: Tensor  # (C, D): each caption's condition, normalized
    images: Tensor  # (N, D): the normalized mean of each image's `sentences`

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("tokens", torch.empty(0, dtype=torch.int32))
        self.register_buffer("starts", torch.empty(0, dtype=torch.long))
        self.register_buffer("sentences", torch.empty(0, dtype=torch.float16))
        self.register_buffer("images", torch.empty(0))

    def store_captions(self, table: CaptionTable, conditions: Tensor) -> None:
        device, sentences = conditions.device, functional.normalize(conditions)
        self.tokens, self.starts = table.tokens.to(device), table.starts.to(device)
        self.sentences = sentences.half()
        self.images = functional.normalize(table.average_by_image(sentences))

    def retrieve_captions(
        self, prompt: Tensor, conditions: Tensor, count: int, matcher: Matcher, *, greedy: bool
    ) -> list[RetrievedCaption]:
        """Return up to `count` captions for `prompt` (n, max_length) with `conditions` (m, D).

        The matcher selects images, and their captions are ranked by cosine to the prompt.
        """
        table = CaptionTable(self.tokens.cpu(), self.starts.cpu())
        query_vector = average_directions(conditions)
        shortlist = (self.images @ query_vector).topk(min(_SHORTLIST_SIZE, len(table)))
        indices = table.select_first(shortlist.indices.cpu(), MAX_CONTEXT_CAPTIONS)
        query = concatenate_captions(prompt[None]).expand(len(indices), -1)
        scores = matcher(query, concatenate_captions(table.get_tokens(indices)), shortlist.values)
        best = scores.topk(min(_MATCHED_IMAGE_COUNT, len(indices)))

        indices = indices[best.indices.cpu()]
        matches = best.values.cpu()[:, None].expand_as(indices)[indices >= 0]
        indices = indices[indices >= 0]
        cosines = (self.sentences[indices].float() @ query_vector).cpu()
        used_captions, candidates = {tuple(caption) for caption in prompt.tolist()}, []
        for position in cosines.argsort(descending=True, stable=True).tolist():
            index, match, cosine = (values[position] for values in (indices, matches, cosines))
            caption = tuple(table.tokens[index].tolist())
            if caption not in used_captions and caption[0] != UNKNOWN_ID:
                used_captions.add(caption)
                candidates.append(
                    RetrievedCaption(int(index), table.tokens[index], float(match), float(cosine))
                )
        if greedy and candidates:
            return self._select_greedily(prompt, conditions, candidates, count, matcher)
        return candidates[:count]

    def _select_greedily(
        self,
        prompt: Tensor,
        conditions: Tensor,
        candidates: Sequence[RetrievedCaption],
        count: int,
        matcher: Matcher,
    ) -> list[RetrievedCaption]:
        """Repeatedly add the candidate that best matches the prompt and the earlier selections."""
        tokens = torch.stack([candidate.tokens for candidate in candidates])
        vectors = self.sentences[[candidate.index for candidate in candidates]].float()
        vector_sum = functional.normalize(conditions).sum(0)
        selected: list[int] = []
        for _ in range(min(count, len(candidates))):
            context = concatenate_captions(torch.cat([prompt, tokens[selected]])[None])
            cosines = vectors @ functional.normalize(vector_sum, dim=0)
            scores = matcher(tokens, context.expand(len(tokens), -1), cosines)
            scores[selected] = -torch.inf
            selected.append(int(scores.argmax()))
            vector_sum = vector_sum + vectors[selected[-1]]
        return [candidates[position] for position in selected]
