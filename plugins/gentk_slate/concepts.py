"""The concept library: the slots of many images, clustered by k-means."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.nn import find_nearest, k_means
from gentk.plugin import GentkError
from gentk_slate.options import Clustering
from gentk_slate.slots import FRAME_SIZE, ExtractedSlots

MAX_SCENE_COUNT = 1024
BACKGROUND, EMPTY = -1, -2
_MAP_RESOLUTION = 16
_MIN_BACKGROUND_FRACTION = 0.4  # without seeding, a slot with a larger area is a background


class ConceptLibrary(nn.Module):
    """N scenes of K slots. It stores no pixels."""

    vectors: Tensor  # (N, K, D)
    attention_maps: Tensor  # (N, K, 16, 16), from 0 to 255
    concept_ids: Tensor  # (N, K): a concept ID, BACKGROUND or EMPTY
    similarities: Tensor  # (N, K): the cosine similarity to the concept's centroid
    centroids: Tensor  # only with a `feature_size`

    def __init__(self, *, is_seeded: bool, feature_size: int = 0) -> None:
        """With a `feature_size`, slots are clustered on that many leading values."""
        super().__init__()
        self.is_seeded, self.feature_size = is_seeded, feature_size
        if feature_size:
            self.register_buffer("centroids", torch.empty(0))
        self.register_buffer("vectors", torch.empty(0))
        self.register_buffer("attention_maps", torch.empty(0, dtype=torch.uint8))
        self.register_buffer("concept_ids", torch.empty(0, dtype=torch.long))
        self.register_buffer("similarities", torch.empty(0))

    @property
    def concept_count(self) -> int:
        return max(int(self.concept_ids.max()) + 1, 0) if len(self.concept_ids) else 0

    def set_members(self, batches: Iterable[ExtractedSlots]) -> None:
        """Replace the members. All objects have concept ID 0 until `cluster_members` is called."""
        vectors, present, pooled_maps = [], [], []
        for slots in batches:
            vectors.append(slots.vectors)
            present.append(slots.present)
            pooled_maps.append(_pool_attention(slots))
        self.vectors, maps = torch.cat(vectors), torch.cat(pooled_maps)
        self.attention_maps = (maps * 255).round().byte()
        self.concept_ids = torch.where(torch.cat(present), 0, EMPTY)
        if self.is_seeded:
            self.concept_ids[:, 0] = BACKGROUND
        else:
            self.concept_ids[maps.mean((2, 3)) > _MIN_BACKGROUND_FRACTION] = BACKGROUND
        self.similarities = torch.zeros_like(self.vectors[..., 0])

    def cluster_members(
        self, concept_count: int, cluster_by: Clustering, rng: torch.Generator
    ) -> None:
        """Run cosine k-means on the object slots. Concept IDs are in order of decreasing size."""
        is_object = self.concept_ids >= 0
        if not is_object.any():
            return
        if cluster_by == "attention":
            points = self.attention_maps[is_object].flatten(1).float()
        elif self.feature_size:
            points = self.vectors[is_object][:, : self.feature_size]
        else:  # without the frame, so that concepts do not depend on position
            points = self.vectors[is_object][:, : -FRAME_SIZE if self.is_seeded else None]
            points = points - points.mean(0)
        points = functional.normalize(points)
        centroids = k_means(points, min(concept_count, len(points)), rng, rounds=20)
        centroids = functional.normalize(centroids)
        sizes = find_nearest(points, centroids).bincount(minlength=len(centroids))
        centroids = centroids[sizes.argsort(descending=True, stable=True)[: int((sizes > 0).sum())]]
        self.concept_ids[is_object] = find_nearest(points, centroids)
        self.similarities[is_object] = (points * centroids[self.concept_ids[is_object]]).sum(1)
        if self.feature_size:
            self.centroids = centroids

    def compute_similarities(self, slots: ExtractedSlots) -> Tensor:
        """Return the cosine similarities (B, K, concept count) of new `slots` to `centroids`."""
        if self.centroids.shape[1] == self.feature_size:
            points = slots.vectors[..., : self.feature_size]
        else:
            points = _pool_attention(slots).flatten(2)
        return functional.normalize(points, dim=2) @ self.centroids.T

    def list_members(self, concept_id: int) -> Tensor:
        """Return indices into the N·K slots, by decreasing similarity to the centroid."""
        if concept_id >= (count := self.concept_count):
            available = f"concepts 0 to {count - 1}" if count else "no concepts"
            raise GentkError(f"There is no concept {concept_id}: the library has {available}.")
        members = (self.concept_ids.flatten() == concept_id).nonzero()[:, 0]
        order = self.similarities.flatten()[members].argsort(descending=True, stable=True)
        return members[order].cpu()

    def list_typical_members(self, concept_id: int) -> Tensor:
        """Return the members nearest to the centroid. Distant ones resemble other concepts."""
        members = self.list_members(concept_id)
        return members[: max(len(members) // 8, min(len(members) // 2 + 1, 12))]


def _pool_attention(slots: ExtractedSlots) -> Tensor:
    return functional.adaptive_avg_pool2d(slots.log_attention.exp(), _MAP_RESOLUTION)
