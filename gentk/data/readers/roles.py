"""The words in paths that indicate a file's role in a row."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Literal

from gentk.data.names import parse_split_name

#: `truth` is a mask, a depth map or a target, depending on its pixels. `extra` is not loaded.
Role = Literal["extra", "depth", "normals", "mask", "truth", "target", "source", "image"]


def _parse_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_DEGRADATIONS = (
    "rain rainy raindrop noise noisy haze hazy fog foggy blur blurry blurred snow snowy degraded"
    " corrupted distorted compressed masked"
)
#: In order of precedence: `depth_map` is depth, and `gt_image` is not the image.
_ROLE_WORDS: dict[Role, str] = {
    "extra": "albedo shadow shading roughness specular metallic thumb thumbs thumbnail thumbnails",
    "depth": "depth depths depthmap depthmaps disparity disp",
    "normals": "normal normals normalmap normalmaps",
    "mask": "mask masks seg segs segmentation segmentations segmap semantic semantics semseg"
    " instance instances trimap trimaps annotation annotations annot ann anns label labels"
    " labelmap map maps matte mattes",
    "truth": "gt gts groundtruth truth gtfine gtcoarse",
    "target": "target targets tgt output outputs after edited clean clear sharp norain restored"
    " reference hr hq high b",
    "source": f"source sources src input inputs before lr lq low gray grey a {_DEGRADATIONS}",
    "image": "image images img imgs jpegimages rgb color colors colour colours photo photos"
    " picture pictures leftimg original originals raw data",
}
_WORD_ROLES = {word: role for role, words in _ROLE_WORDS.items() for word in words.split()}
#: Directory names that are no plausible class names.
_CERTAIN_WORDS = _parse_words(
    "image images img imgs jpegimages rgb leftimg masks seg segs segmentation segmentations segmap"
    " semseg trimap trimaps annotations annot depth depths depthmap depthmaps normals normalmap"
    " normalmaps gt gts groundtruth gtfine"
)
_FILLER_WORDS = _parse_words(
    "jpeg jpg png tif class object fine coarse bit ground left set x bicubic"
)
_NEGATIONS = frozenset(("no", "non", "without", "free"))
_SECONDARY_MASK_WORDS = _parse_words(
    "object instance instances color colour colored vis visual panoptic preview"
)
_TOKEN = re.compile(r"\d+|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+")
_JOINED_SPLIT = re.compile(r"(train|val|test)(.+)")


def split_tokens(text: str) -> list[str]:
    """Return the lowercase words and digit runs of `text`, also split at camel case."""
    return [token.casefold() for token in _TOKEN.findall(text)]


def get_word_role(word: str) -> Role | None:
    return _WORD_ROLES.get(word)


def find_role(words: Collection[str]) -> Role | None:
    """Return the role of highest precedence among `words`. `no rain` is a target."""
    roles = set(map(_WORD_ROLES.get, words))
    if not _NEGATIONS.isdisjoint(words):
        return None if _parse_words(_DEGRADATIONS).isdisjoint(words) else "target"
    return next((role for role in _ROLE_WORDS if role in roles), None)


def has_certain_word(words: Collection[str], role: Role | None) -> bool:
    """Return whether one of `words` denotes `role` and is no plausible class name."""
    return any(word in _CERTAIN_WORDS and _WORD_ROLES[word] == role for word in words)


def has_secondary_word(words: Collection[str]) -> bool:
    """Return whether `words` denote an instance mask or a visualization, not a class mask."""
    return not _SECONDARY_MASK_WORDS.isdisjoint(words)


@lru_cache(maxsize=4096)
def parse_directory_name(name: str) -> tuple[str | None, tuple[str, ...]]:
    """Return the split in a directory's `name` and its other words: `train_gt`, `trainannot`."""
    split, words = None, []
    for word in split_tokens(name):
        if (match := _JOINED_SPLIT.fullmatch(word)) and match[2] in _WORD_ROLES:
            split, word = parse_split_name(match[1]), match[2]
        if not split and (split := parse_split_name(word)):
            continue
        words.append(word)
    return split, tuple(words)


def is_role_directory(name: str, *, only_certain: bool) -> bool:
    """Return whether the directory `name` has a role word, and otherwise only filler.

    Without `only_certain`, words for sidecars count too, although classes may have them.
    """
    if re.fullmatch(r"[xX]\d", name):  # a super-resolution factor
        return True
    words = parse_directory_name(name)[1]
    roles = () if only_certain else ("mask", "depth", "normals")
    has_role = any(word in _CERTAIN_WORDS or _WORD_ROLES.get(word) in roles for word in words)
    return has_role and all(w in _WORD_ROLES or w in _FILLER_WORDS or w.isdigit() for w in words)
