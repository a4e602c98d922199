"""The starting values of a plan. Each kind of readout has its own, since they run out of room differently."""

from dataclasses import dataclass, replace
from typing import Any, Literal

PresetName = Literal["fast", "balanced", "best"]
ReadoutKind = Literal["linear", "rbf"]

# Narrowing to fewer channels than this saves little.
FEWEST_MIXES = 24
# Many classes gain more from width than few do.
MANY_CLASSES, WIDENING_FOR_MANY = 50, 4 / 3


@dataclass(frozen=True)
class Preset:
    widths: tuple[int, ...]
    pools: tuple[int, ...]
    grids: tuple[int, ...]
    block_images: int
    directions: int
    views: int
    training_views: int
    channel_share: float = 1.0
    single_classes: bool = False
    cut_directions: int = 512
    node_directions: int = 1024
    solver_tolerance: float = 0.03

    def widened(self, factor: float) -> Preset:
        sizes = (*self.widths, self.cut_directions, self.node_directions)
        *widths, cut, node = (max(1, round(factor * size)) for size in sizes)
        return replace(self, widths=tuple(widths), cut_directions=cut, node_directions=node)

    def mixes(self, channels: int) -> int:
        """How many mixes of its input channels a later block's filters read."""
        return min(channels, max(FEWEST_MIXES, round(self.channel_share * channels)))


PRESETS: dict[PresetName, Preset] = {
    "fast": Preset((48, 96, 192), (2, 2, 2), (3, 3, 2), 12_000, 160, 2, 2, 0.25, True, 384, 768, 0.1),
    "balanced": Preset((96, 192, 384), (2, 2, 2), (3, 3, 2), 20_000, 240, 4, 4, 0.25, True, 768, 1280),
    "best": Preset((256, 512, 1024), (2, 2, 2), (3, 3, 2), 24_000, 400, 4, 4, 0.25, True, 1280, 2048),
}
# A linear readout solves for all features at once, so its networks are narrower.
LINEAR_PRESETS: dict[PresetName, Preset] = {
    "fast": Preset((64, 64, 160, 192), (2, 2, 2, 1), (4, 4, 3, 2), 12_000, 200, 2, 1),
    "balanced": Preset((96, 112, 224, 256), (2, 2, 2, 1), (5, 4, 3, 2), 24_000, 320, 4, 2),
    "best": Preset((144, 208, 416, 608), (2, 2, 2, 1), (3, 3, 3, 2), 24_000, 400, 6, 4),
}
# On a pretrained stem, these take the place of the preset's values.
ON_BACKBONE: dict[str, Any] = {
    "views": 1,
    "training_views": 1,
    "mirror": False,
    "precision": "float32",
    "block_images": 4096,
    "directions": 384,
    "cut_directions": 1024,
    "node_directions": 1024,
    "solver_tolerance": 0.03,
}
