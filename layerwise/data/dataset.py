"""A data set, and how its splits are drawn."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from layerwise.base.errors import UserError
from layerwise.base.seeds import digest, generator
from layerwise.compute.disk import Images, gather, in_batches, take
from layerwise.data.framing import Framing
from layerwise.data.identity import draws, pixel_keys
from layerwise.data.scale import Scale

Shape = tuple[int, int, int]
"""Channels, height and width."""

MAX_VALIDATION = 5000


@dataclass(frozen=True)
class Split:
    """Images (n, channels, height, width), as uint8 or float32, and their class numbers (n)."""

    images: Images
    labels: Tensor

    @classmethod
    def joined(cls, splits: Sequence[Split], room: int) -> Split:
        """One after the other. Past `room` bytes, the images are on disk."""
        images = gather((batch for split in splits for batch in in_batches(split.images)), room)
        joined = cls(images, torch.cat([split.labels for split in splits]))
        return joined.known_by(torch.cat([split.keys for split in splits]))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | Tensor) -> Split:
        some = Split(take(self.images, rows), self.labels[rows])
        return some.known_by(self.keys[rows]) if "keys" in vars(self) else some

    @cached_property
    def keys(self) -> Tensor:
        """(n, 2): hashes of each image's content, as it came and as it is now, which may be resized."""
        return pixel_keys(self.images)[:, None].expand(-1, 2)

    def known_by(self, keys: Tensor) -> Split:
        vars(self)["keys"] = keys
        return self

    @cached_property
    def fingerprint(self) -> str:
        content = hashlib.sha256()
        for batch in in_batches(self.images):
            content.update(batch.contiguous().numpy().data)
        content.update(self.labels.contiguous().numpy().data)
        return content.hexdigest()[:16]

    def in_memory(self) -> Split:
        held = Split(self.images[:], self.labels)
        return held.known_by(self.keys) if "keys" in vars(self) else held

    def shuffled(self, *purpose: object, by_content: bool = False) -> Split:
        return self[self.order(*purpose, by_content=by_content)]

    def order(self, *purpose: object, by_content: bool = False) -> Tensor:
        """Rows in an order whose first n, for any n, are a stratified random sample.

        `by_content`, an image's place does not depend on its row, and hardly on the other images.
        """
        if not by_content:
            return stratified_order(self.labels, generator(*purpose))
        keys = self.keys[:, 0]
        by_class = _by_class(self.labels, draws(keys, *purpose).argsort(stable=True))
        return _interleaved(self.labels, by_class, draws(keys[by_class], *purpose, "place"))


def stratified_order(labels: Tensor, source: torch.Generator) -> Tensor:
    by_class = _by_class(labels, torch.randperm(len(labels), generator=source))
    return _interleaved(labels, by_class, torch.rand(len(labels), generator=source, dtype=torch.float64))


def ranks_in_class(labels: Tensor, shuffle: Tensor) -> Tensor:
    """For each row, how many of its class come before it in `shuffle`."""
    by_class, counts = _by_class(labels, shuffle), labels.bincount()
    return by_class.argsort() - (counts.cumsum(0) - counts)[labels]


def _by_class(labels: Tensor, shuffle: Tensor) -> Tensor:
    return shuffle[labels[shuffle].argsort(stable=True)]


def _interleaved(labels: Tensor, by_class: Tensor, jitter: Tensor) -> Tensor:
    """Spread each class evenly over the order. One image of each leads, so that none is left out."""
    rank = ranks_in_class(labels, by_class)[by_class]
    place = (rank + jitter) / labels.bincount()[labels[by_class]]
    return by_class[(place - (rank == 0).double()).argsort(stable=True)]


@dataclass(frozen=True)
class Dataset:
    """Fit on `train`, choose on `validation`, score on `test`.

    `pool` is all that training and validation images are drawn from; `notes` says what reading found.
    `scale` and `framing` say how its images were prepared. With `by_content`, splits are drawn by what each
    image shows, and otherwise by its position.
    """

    name: str
    classes: tuple[str, ...]
    train: Split
    validation: Split
    test: Split
    pool: Split
    given_validation: Split | None = None
    notes: tuple[str, ...] = ()
    scale: Scale | None = None
    framing: Framing | None = None
    by_content: bool = False
    by_position: Callable[[], Dataset] | None = field(default=None, repr=False, compare=False)
    """Gives the same images as the first release split them. `load_data` sets it, and any change drops it."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "by_position", None)

    @property
    def shape(self) -> Shape:
        _, channels, height, width = self.train.images.shape
        return channels, height, width

    @property
    def fingerprint(self) -> str:
        """Changes with any pixel, label, class name or split."""
        return digest(
            self.classes, self.shape, [s.fingerprint for s in (self.train, self.validation, self.test)]
        )

    @property
    def bytes_in_memory(self) -> int:
        splits = self.train, self.validation, self.test, self.pool, *[self.pool] * bool(self.by_position)
        return sum(split.images.nbytes for split in splits if isinstance(split.images, Tensor))

    @property
    def seen(self) -> Tensor:
        """The keys of the images that a fit learns and chooses from."""
        return torch.cat([self.train.keys, self.validation.keys]).unique()

    def as_stored(self, fingerprint: str | None, test_size: int | None = None) -> Dataset:
        """This data with at most `test_size` test images, split as in the stored work of that fingerprint."""
        data = self.with_test_size(test_size)
        if fingerprint and self.by_position and data.fingerprint != fingerprint:
            earlier = self.by_position().with_test_size(test_size)
            return earlier if earlier.fingerprint == fingerprint else data
        return data

    def resplit(
        self, seed: int, train_size: int | None = None, validation_size: int | None = None
    ) -> Dataset:
        """Draw training and validation images afresh. A validation split given by the user stays one."""
        k, n = len(self.classes), len(self.pool)
        if train_size is not None and train_size < k:
            raise UserError(f"--train-size {train_size} cannot cover {k} classes. Give at least {k}.")
        order = self.pool.order(seed, "split", by_content=self.by_content)
        if self.given_validation is not None:
            given = self.given_validation.shuffled(seed, "validation", by_content=self.by_content)
            room, validation = n, given[:validation_size]
        else:
            if n <= k:
                raise UserError("each class has one image, so none is left to validate on. Add more images.")
            size = min(n - k, validation_size or _validation_size(n, k, train_size))
            room, validation = n - size, self.pool[order[n - size :]]
        if train_size is not None and train_size > room:
            raise UserError(
                f"--train-size {train_size:,} is more than {self.name} has: {room:,} images are left once "
                f"{len(validation):,} are set aside for validation. Give at most {room:,}, or leave it out."
            )
        return replace(self, train=self.pool[order[: train_size or room]], validation=validation)

    def capped(self, seed: int, train_size: int | None, validation_size: int | None = None) -> Dataset:
        """As `resplit`, but the sizes are upper bounds, so that one setting suits data of any size."""
        if validation_size is not None and self.given_validation is None:
            validation_size = min(validation_size, max(1, len(self.pool) // 4))
        data = self.resplit(seed, None, validation_size)
        return replace(data, train=data.train[: train_size and max(train_size, len(self.classes))])

    def with_test_size(self, size: int | None) -> Dataset:
        """At most `size` test images: stratified, and the same ones whatever the seed."""
        if size is None or size >= len(self.test):
            return self
        return replace(self, test=self.test.shuffled("test size", by_content=self.by_content)[:size])


def _validation_size(n: int, k: int, train_size: int | None) -> int:
    """A tenth of the pool; more of a small one, and less beside a small `train_size`."""
    size = min(MAX_VALIDATION, max(n // 10, min(n // 5, max(200, k)), 1))
    return size if train_size is None else min(size, max(train_size // 3, 500, k))
