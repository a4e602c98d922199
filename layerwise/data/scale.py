"""The scale of the arrays that a model was fitted on, and whether other images are on it."""

import torch

from layerwise.base.errors import UserError
from layerwise.base.settings import Settings
from layerwise.base.text import warn_of
from layerwise.compute.disk import Images, in_batches

# Values may overshoot white by this factor, and fall below black by this share of the highest.
OVERSHOOT, UNDERSHOOT = 1.5, 0.02
# No image from 0 to 1 reaches this, whatever noise was added to it. Few from 0 to 255 stay below it.
BRIGHT = 32
# The range of this many images says how they were scaled. That of one may only say that it is pale.
TELLING_IMAGES = 16
# Images this many times as bright as others are on another scale.
UNLIKE = 4


class Scale(Settings):
    """The images ran from `low` to `high`, and were divided by `white`. With none, they are used as given."""

    white: float | None = 255
    low: float = 0
    high: float = 255
    from_files: bool = False

    def __str__(self) -> str:
        return f"from {self.low:.3g} to {self.high:.5g}"

    def check_takes(self, other: Scale, name: str) -> list[str]:
        """Refuse images on the `other` scale if they cannot be brought to this one. Returns any doubts."""
        if self.white and other.white:
            ratio = (other.high / other.white) / (self.high / self.white or 1)
            return (not 1 / UNLIKE < ratio < UNLIKE) * [
                f"Warning: the model was fitted on values that reach {self.high:g} of {self.white:,.0f}, and"
                f" those of {name} can reach {other.high:g} of {other.white:,.0f}. Unless they are as bright"
                " as those, the results are wrong."
            ]
        if {self.white, other.white} <= {None, 1} and self._resembles(other.low, other.high):
            return []
        raise self._refusal(f"those of {name} run {other}")

    def divisor(self, images: Images) -> float:
        """What a caller's images must be divided by, beyond the 255 that bytes always are."""
        is_bytes, divisor = images.dtype == torch.uint8, 1.0
        if is_bytes and self.white is None:
            raise self._refusal("these are bytes")
        if not len(images) or (is_bytes and self.white and UNLIKE * self.high > self.white):
            return 1
        low, high = value_range(images)
        found, span = f"these run from {low:.3g} to {high:.5g}", self.high - self.low
        if self.white is None:
            if low < self.low - 4 * span or high > self.high + 4 * span:
                raise self._refusal(found)
            is_doubtful = len(images) >= TELLING_IMAGES and not self._resembles(low, high)
        elif is_bytes:
            is_doubtful = high / 255 > UNLIKE * self.high / self.white
        else:
            is_raw = high > (4 if self.high > BRIGHT else OVERSHOOT) or not images.dtype.is_floating_point
            if is_raw and -UNDERSHOOT * high <= low and high <= OVERSHOOT * self.white:
                divisor, is_doubtful = self.white, not self.high / BRIGHT < high < UNLIKE * self.high
            elif high > BRIGHT:
                raise self._refusal(found)
            else:
                is_doubtful = low < -0.25 or high > min(OVERSHOOT, UNLIKE * self.high / self.white)
        if is_doubtful:
            warn_of([f"Warning: the model was fitted on values {self}, and {found}. Are they scaled alike?"])
        return divisor

    def _resembles(self, low: float, high: float) -> bool:
        span = self.high - self.low
        shares_below_zero = -min(0, low) / (high - low or 1), -min(0, self.low) / (span or 1)
        return (
            span / 3 <= high - low <= 3 * span and min(shares_below_zero) + 0.05 >= max(shares_below_zero) / 2
        )

    def _refusal(self, found: str) -> UserError:
        remedy = (
            "Give uint8, or floats from 0 to 1."
            if self.white
            else "It cannot tell how to scale others. Give arrays that are scaled alike, or fit it again on"
            " image files, bytes or floats from 0 to 1."
        )
        return UserError(f"the model was fitted on values {self}, and {found}. {remedy}")


def value_range(images: Images) -> tuple[float, float]:
    ends = torch.stack([torch.stack(batch.detach().float().aminmax()).cpu() for batch in in_batches(images)])
    return float(ends.min()), float(ends.max())


def scale_of(images: Images, stated: Scale | None) -> Scale:
    """The `stated` one, unless a program has since put images of its own making into the data set."""
    if images.dtype == torch.uint8:
        return stated if stated and stated.white else Scale()
    low, high = value_range(images)
    if stated and not stated.white:
        return stated
    if low >= -UNDERSHOOT * OVERSHOOT and high <= OVERSHOOT:
        return stated or Scale(white=1, low=low, high=high)
    return Scale(white=None, low=low, high=high)


def unstored_divisor(images: Images, mean: float) -> float:
    """As `Scale.divisor`, for an older model that stores only the `mean` of its images.

    The first release took 0 to 255 as given if one value was negative, and as 16-bit if one passed 255.
    """
    if not len(images) or (images.dtype == torch.uint8 and 1 / 257 < mean <= OVERSHOOT):
        return 1
    low, high = (end / (255 if images.dtype == torch.uint8 else 1) for end in value_range(images))
    if low >= 0 and high > BRIGHT and mean <= 1:
        raise UserError(f"these images reach {high:g}. Give uint8, or floats from 0 to 1.")
    if low >= -UNDERSHOOT and high <= OVERSHOOT < mean <= 255:
        return 1 / 255
    is_dim_model = 1e-4 < mean <= 1 / 257 and low >= 0 and high <= 1
    return 257 if is_dim_model and _brightness(images) > 64 * mean else 1


def _brightness(images: Images) -> float:
    return float(next(iter(in_batches(images))).float().mean()) / (255 if images.dtype == torch.uint8 else 1)
