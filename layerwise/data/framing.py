"""How a pretrained model's own processor resizes and crops a picture."""

from typing import Literal

from PIL import Image

from layerwise.base.settings import Settings

Filter = Literal["bilinear", "bicubic", "nearest"]


class Framing(Settings):
    """`resize` is a height and width, or the length of the shorter side. `crop` is from the centre.

    An odd margin is halved downward, or with `round_margin` to the nearest even number, as torchvision does.
    """

    resize: tuple[int, int] | int
    crop: tuple[int, int]
    mode: Filter = "bilinear"
    round_margin: bool = False

    def resized(self, height: int, width: int) -> tuple[int, int]:
        if not isinstance(self.resize, int):
            return self.resize
        return int(self.resize * height / min(height, width)), int(self.resize * width / min(height, width))

    def margin(self, spare: int) -> int:
        return round(spare / 2) if self.round_margin else spare // 2

    def applied(self, picture: Image.Image) -> Image.Image:
        height, width = self.resized(picture.height, picture.width)
        top, left = self.margin(height - self.crop[0]), self.margin(width - self.crop[1])
        picture = picture.resize((width, height), Image.Resampling[self.mode.upper()])
        return picture.crop((left, top, left + self.crop[1], top + self.crop[0]))

    def __str__(self) -> str:
        size = (
            f"so that its shorter side is {self.resize}"
            if isinstance(self.resize, int)
            else f"to height {self.resize[0]} and width {self.resize[1]}"
        )
        cropping = f", and crop the centre to height {self.crop[0]} and width {self.crop[1]}"
        cropping *= self.crop != self.resize
        return f"Resize it {size} with Pillow's {self.mode.upper()} filter{cropping}."
