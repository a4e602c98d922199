"""What is done to an image before a foreign model gets it, as values that can be stored."""

from layerwise.base.settings import Settings
from layerwise.data.framing import Filter, Framing


class Recipe(Settings):
    """The sizes are those of `Framing`. With `by_pillow` the resize rounds to bytes, as Pillow's does.

    With `by_processor`, the model's own processor does it all.
    """

    channels: int | None = None
    resize: tuple[int, int] | int | None = None
    crop: tuple[int, int] | None = None
    mode: Filter = "bilinear"
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    round_margin: bool = False
    reverse_channels: bool = False
    by_pillow: bool = False
    by_processor: bool = False

    @property
    def framing(self) -> Framing | None:
        if not (self.by_pillow and self.resize and self.crop):
            return None
        return Framing(resize=self.resize, crop=self.crop, mode=self.mode, round_margin=self.round_margin)

    def after(self, done: Framing | None) -> Recipe:
        """What is left to do to images that were framed as they were decoded."""
        return self.but(resize=None, crop=None) if done and done == self.framing else self
