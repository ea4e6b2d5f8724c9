"""Selection of library slots as the prompt for a new scene."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from gentk_slate.concepts import BACKGROUND, ConceptLibrary
from gentk_slate.geometry import apply_box_blur
from gentk_slate.slots import Slots

_CANDIDATE_COUNT = 64
_OVERLAP_TOLERANCE = 0.02  # as a fraction of a candidate's area


@dataclass(frozen=True)
class Prompt:
    """Indices into the library's N·K slots."""

    backgrounds: list[int]
    objects: list[int]

    def truncate_objects(self, object_count: int) -> "Prompt":
        return Prompt(self.backgrounds, self.objects[:object_count])


class Composer:
    def __init__(self, library: ConceptLibrary) -> None:
        self._library = library
        self._concept_ids = library.concept_ids.cpu()
        self._maps = library.attention_maps.cpu() / 255
        self._objects = (self._concept_ids.flatten() >= 0).nonzero()[:, 0]

    def compose_concepts(self, concept_ids: Sequence[int], rng: torch.Generator) -> Prompt:
        """Sample one typical member per entry of `concept_ids`, and a background."""
        pools = [self._library.list_typical_members(concept_id) for concept_id in concept_ids]
        backgrounds = self.list_backgrounds(self._sample_scene(rng))
        return Prompt(backgrounds, _sample_disjoint(pools, self._maps.flatten(0, 1), rng))

    def compose_objects(self, rng: torch.Generator, object_count: int | None = None) -> Prompt:
        """Sample any objects. The default `object_count` is that of the background's scene."""
        scene = self._sample_scene(rng)
        object_count = len(self.list_objects(scene)) if object_count is None else object_count
        pools = [self._objects] * object_count if len(self._objects) else []
        objects = _sample_disjoint(pools, self._maps.flatten(0, 1), rng)
        return Prompt(self.list_backgrounds(scene), objects)

    def compose_scenes(self, scene_count: int, rng: torch.Generator) -> Prompt:
        """Sample `scene_count` scenes, and combine all their objects at their own positions."""
        foregrounds = (self._maps * (self._concept_ids >= 0)[..., None, None]).sum(1)
        scenes = _sample_disjoint([torch.arange(len(foregrounds))] * scene_count, foregrounds, rng)
        objects = [index for scene in scenes for index in self.list_objects(scene)]
        return Prompt(self.list_backgrounds(scenes[0]), objects)

    def list_backgrounds(self, scene: int) -> list[int]:
        return _flatten_indices(scene, self._concept_ids[scene] == BACKGROUND)

    def list_objects(self, scene: int) -> list[int]:
        return _flatten_indices(scene, self._concept_ids[scene] >= 0)

    def list_concepts(self, prompt: Prompt) -> list[int]:
        return self._concept_ids.flatten()[prompt.objects].tolist()

    def gather_slots(self, prompts: Sequence[Prompt]) -> Slots:
        # Cross-attention requires at least one slot, even for an empty prompt.
        rows = [torch.tensor(prompt.backgrounds + prompt.objects or [0]) for prompt in prompts]
        indices = pad_sequence(rows, batch_first=True, padding_value=-1)
        indices = indices.to(self._library.vectors.device)
        return Slots(self._library.vectors.flatten(0, 1)[indices], indices >= 0)

    def _sample_scene(self, rng: torch.Generator) -> int:
        return int(torch.randint(len(self._concept_ids), (), generator=rng))


def _flatten_indices(scene: int, is_selected: Tensor) -> list[int]:
    return (scene * len(is_selected) + is_selected.nonzero()[:, 0]).tolist()


def _sample_disjoint(pools: Sequence[Tensor], maps: Tensor, rng: torch.Generator) -> list[int]:
    """Sample one index per pool, minimizing the overlap of its map with earlier ones."""
    occupied, indices = torch.zeros_like(maps[0]), []
    for pool in pools:
        candidates = pool[torch.randint(len(pool), (_CANDIDATE_COUNT,), generator=rng)]
        overlaps = (maps[candidates] * apply_box_blur(occupied, 1)).sum((1, 2))
        overlaps = overlaps / (maps[candidates].sum((1, 2)) + 1e-6)
        indices.append(int(candidates[overlaps.clamp(min=_OVERLAP_TOLERANCE).argmin()]))
        occupied += maps[indices[-1]]
    return indices
