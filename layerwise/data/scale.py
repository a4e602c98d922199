"""The scale of the arrays that a model was fitted on, and whether other images are on it."""

import warnings

import torch

from layerwise.base.errors import UserError
from layerwise.base.settings import Settings
from layerwise.compute.disk import Images, in_batches

# Values may overshoot white by this factor, and fall below black by this share of the highest.
OVERSHOOT, UNDERSHOOT = 1.5, 0.02
# No image from 0 to 1 reaches this, whatever noise was added to it. Few from 0 to 255 stay below it.
BRIGHT = 32
# The range of this many images says how they were scaled. That of one may only say that it is pale.
TELLING_IMAGES = 16


class Scale(Settings):
    """The arrays ran from `low` to `high`, and were divided by `white`. With none, they are used as given."""

    white: float | None = 255
    low: float = 0
    high: float = 255

    def __str__(self) -> str:
        return f"from {self.low:.3g} to {self.high:.5g}"

    def check_takes(self, other: "Scale", name: str) -> list[str]:
        """Refuse images on the `other` scale if they cannot be brought to this one. Returns any doubts."""
        if self.white and other.white:
            is_doubtful = self.white > 255 == other.white and other != Scale()
            return is_doubtful * [
                f"Warning: the model was fitted on 16-bit values. The values in {name} run {other}, and were"
                " taken for 8-bit ones. If they are not, store them as uint16."
            ]
        if {self.white, other.white} <= {None, 1} and self._resembles(other.low, other.high):
            return []
        raise self._refusal(f"those of {name} run {other}")

    def divisor(self, images: Images) -> float:
        """What a caller's images must be divided by, beyond the 255 that bytes always are."""
        if images.dtype == torch.uint8 or not len(images):
            if self.white is None and len(images):
                raise self._refusal("these are bytes")
            return 1
        low, high = value_range(images)
        found, span = f"these run from {low:.3g} to {high:.5g}", self.high - self.low
        if self.white is None:
            if low < self.low - 4 * span or high > self.high + 4 * span:
                raise self._refusal(found)
            is_doubtful = len(images) >= TELLING_IMAGES and not self._resembles(low, high)
        else:
            is_raw = high > (4 if self.high > BRIGHT else OVERSHOOT) or not images.dtype.is_floating_point
            if (
                self.white > 1
                and is_raw
                and low >= -UNDERSHOOT * self.high
                and high <= OVERSHOOT * self.white
            ):
                return self.white
            if high > BRIGHT:
                raise self._refusal(found)
            is_doubtful = low < -0.25 or high > OVERSHOOT
        if is_doubtful:
            warnings.warn(f"Warning: {self._refusal(found)}", stacklevel=2)
        return 1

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
