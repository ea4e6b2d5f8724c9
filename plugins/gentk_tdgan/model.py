"""The stored model: R, g and G, the appearance transfer, and the tags' values."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from gentk_tdgan.networks import Codes, Disentangler, Encoding, Generator, TagMapper
from gentk_tdgan.options import Options
from gentk_tdgan.tags import UNKNOWN, Tags
from gentk_tdgan.transfer import AppearanceTransfer


class TdGan(nn.Module):
    def __init__(self, options: Options, values: Mapping[str, Sequence[str]]) -> None:
        super().__init__()
        self.options, self.tags = options, Tags({f: values[f] for f in options.factors})
        self.disentangler, self.generator = Disentangler(options), Generator(options)
        self.mapper = TagMapper(options, {factor: len(values[factor]) for factor in values})
        self.transfer = AppearanceTransfer(options) if options.transfer else None

    def decode_images(
        self, codes: Codes, source: Encoding | None, weights: Tensor | None = None
    ) -> Tensor:
        """Return G(`codes`), with the appearance of `source` if the model has `--transfer`.

        `weights` (rows of `source`,) scales the transfer. Default: 1.
        """
        if self.transfer is None or source is None:
            generated: Tensor = self.generator(codes)
            return generated
        if weights is None:
            weights = torch.ones_like(source.images[:, 0, 0, 0])
        images: Tensor = self.transfer(self.generator, codes, source, weights)
        return images if self.training else images.clamp(0, 1)

    def replace_codes(self, codes: Codes, tags: Tensor) -> Codes:
        """Return `codes` with g's code substituted wherever `tags` (B, factors) is known."""
        mapped, known = self.mapper(tags), (tags != UNKNOWN).T[:, :, None]
        return {f: torch.where(k, mapped[f], codes[f]) for f, k in zip(mapped, known, strict=True)}

    def compute_code_table(self, factor: str) -> Tensor:
        """Return g's codes (values, code size) for all values of `factor`."""
        device = next(self.parameters()).device
        return self.mapper.map_factor(
            factor, torch.arange(len(self.tags.values[factor]), device=device)
        )


def mask_identity(tags: Tensor) -> Tensor:
    """Return `tags` (B, factors) with the identity set to UNKNOWN."""
    return nn.functional.pad(tags[:, 1:], (1, 0), value=UNKNOWN)
