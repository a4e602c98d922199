"""A trained network: a stem, frozen blocks, a readout at each cut, and readouts fused over the cuts."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

import torch
from torch import Tensor, nn

from layerwise.base.copying import copy_of
from layerwise.base.errors import UserError, unknown_name
from layerwise.base.files import checksum
from layerwise.base.frames import data_frame
from layerwise.base.progress import Progress, silent
from layerwise.base.seeds import digest
from layerwise.compute import int8
from layerwise.compute.disk import Images
from layerwise.compute.precision import Format
from layerwise.compute.resources import ONE_CPU_PROCESS, Resources
from layerwise.compute.stream import Step, Stream, regrouped
from layerwise.data.dataset import Shape
from layerwise.data.framing import Framing
from layerwise.data.images import ImageOptions
from layerwise.data.ledger import KEY, Changes
from layerwise.data.levels import unit_range
from layerwise.data.scale import Scale, unstored_divisor
from layerwise.data.unseen import PARTLY_CHECKED, UNCHECKED, Unseen, unseen_images
from layerwise.network.backbone import Backbone, Candidate
from layerwise.network.block import BaseBlock, BlockSize
from layerwise.network.block_recipe import BlockRecipe
from layerwise.network.conv_block import Block
from layerwise.network.kept_features import IN_MODEL_FOLDER, KeptFeatures, forget_features
from layerwise.network.plan import Plan
from layerwise.network.quick_block import quick_block
from layerwise.network.quick_pass import QuickPass
from layerwise.network.stem import Preprocess, Stem
from layerwise.network.storage import LEDGER, PROGRAM, SEEN, Architecture, model_files, write_model
from layerwise.network.views import view
from layerwise.solving.rbf_readout import RbfReadout
from layerwise.solving.readout import BaseReadout, Readout

if TYPE_CHECKING:
    from pandas import DataFrame

FUSED = "fused"
# The key of a stem's readouts. Its cut's own name may have dots, which a module's may not.
STEM_READOUT = "stem"
STORED_AS_THEY_ARE = (
    "views",
    "mirror",
    "scale",
    "framing",
    "seed",
    "seen_is_whole",
    "candidates",
    "byte_ranges",
)


class Network(nn.Module):
    """Takes images (n, channels, height, width), as uint8 or floats from 0 to 1, and returns scores (n, k).

    `readouts[cut]` reads that cut alone. `fusions[cut]` reads it together with all cuts before it.
    `seen` has the keys of the images that it learned or chose from, and `scale` and `framing` say how those
    were prepared. Older models have only `held_out`, the fingerprint of their whole test split.
    Features are averaged over `views` copies of each image, half of them flipped if `mirror` is set.
    `fitted_in` is the precision that each block ran in during the fit. The network itself runs in float32.
    On a backbone, `candidates` are the readouts that validation chose among.

    For `layerwise.update`, `ledger` lists its images with their labels, `feature_folders` may hold their
    features, `byte_ranges` has each block's scales in int8, and `changes` is what the last update found.
    """

    seen: Tensor | None = None
    seen_is_whole = True
    ledger: Tensor | None = None
    seed = 0
    byte_ranges: Sequence[Sequence[float]] = ()
    candidates: Sequence[Candidate] = ()
    feature_folders: tuple[os.PathLike[str], ...] = ()
    changes: Changes | None = None
    scale: Scale | None = None
    framing: Framing | None = None

    def __init__(
        self, shape: Shape, classes: Sequence[str], plan: Plan, held_out: str = "", stem: Stem | None = None
    ) -> None:
        super().__init__()
        self.image_shape, self.classes, self.plan = shape, tuple(classes), plan
        self.held_out, self.views, self.mirror = held_out, 1, False
        self.fitted_in: list[Format] = []
        self.preprocess = stem or Preprocess(shape)  # The stem's name in stored models.
        self.cut_names = [self.stem.cut_name] if self.stem.cut_name else []
        self.readouts = nn.ModuleDict()
        self.fusions = nn.ModuleDict()
        self.eval()

    def append(self, block: BaseBlock) -> None:
        name = f"block{len(self.blocks) + 1}"
        self.cut_names.append(name)
        self.add_module(name, block)

    @property
    def stem(self) -> Stem:
        return self.preprocess

    @property
    def blocks(self) -> list[BaseBlock]:
        return [getattr(self, name) for name in self.cut_names[bool(self.stem.cut_name) :]]

    @property
    def readout_keys(self) -> list[str]:
        """Each cut's key in `readouts` and `fusions`."""
        return [STEM_READOUT if name == self.stem.cut_name else name for name in self.cut_names]

    @property
    def is_fused(self) -> bool:
        return self.readout_keys[-1] in self.fusions

    @property
    def readout(self) -> Readout:
        """The readout that gives the network's output."""
        return cast(Readout, self.fusions[self.readout_keys[-1]] if self.is_fused else self.cut_readouts[-1])

    @property
    def cut_readouts(self) -> list[BaseReadout]:
        """Each cut's own readout, in the order of `cut_names`."""
        return cast(list[BaseReadout], list(self.readouts.values()))

    def features(self, images: Tensor) -> list[Tensor]:
        """What each cut's readout sees of a batch of images, shallow to deep: (n, d) each."""
        views = [self.view_features(images, index) for index in range(self.views)]
        return [torch.stack(cut).mean(0) for cut in zip(*views, strict=True)]

    def view_features(self, images: Tensor, index: int) -> list[Tensor]:
        """As `features`, for one view of each image. View zero is the image itself."""
        output = self.stem(self._scaling(images)(images))
        features = [self.stem.features(output)] if self.stem.cut_name else []
        if self.blocks:
            maps = view(self.stem.maps(output), index, self.mirror, self.blocks[0].spec.stride)
            for block in self.blocks:
                maps = block(maps)
                features.append(block.features(maps))
        return features

    def forward(self, images: Tensor) -> Tensor:
        return self._output(self.features(images))

    def probabilities(self, images: Tensor) -> Tensor:
        """Class probabilities (n, k) of a batch of images, calibrated on the validation images."""
        return self.readout.probabilities(self(images))

    def stream(self, images: Images, resources: Resources = ONE_CPU_PROCESS) -> Stream:
        """Any number of images, in batches that suit this network."""
        device, team = resources.device, resources.team
        return Stream(images, (unit_range,), len(images), device, team, batch=self.stem.batch_size)

    @torch.no_grad()
    def scores(
        self, images: Images, resources: Resources = ONE_CPU_PROCESS, progress: Progress = silent
    ) -> dict[str, Tensor]:
        """Class scores (n, k) of any number of images at every cut, then the network's own under "fused"."""
        network = self.on_cpu()
        quick = network.quick_pass(resources.device)
        stream = replace(self.stream(images, resources), steps=(self._scaling(images),))

        def features() -> Iterator[tuple[slice, Tensor]]:
            for rows, batch in stream:
                progress("scoring images", rows.start, len(images))
                yield rows, quick.mean(batch, self.views)

        with resources.full_precision():
            return network.scores_of(features(), stream)

    def scores_of(self, features: Iterable[tuple[slice, Tensor]], stream: Stream) -> dict[str, Tensor]:
        """As `scores`, from this worker's batches of the `stream`, with all cuts' features side by side."""
        sizes = [size.features for size in self.sizes().values()]

        def at_cuts(rows: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
            cuts = list(features.cpu().split(sizes, 1))
            own = [readout(cut) for readout, cut in zip(self.cut_readouts, cuts, strict=True)]
            return rows, torch.stack([*own, self._output(cuts) if self.is_fused else own[-1]], 1)

        names = [*self.cut_names, FUSED]
        scores = stream.collect(starmap(at_cuts, regrouped(features)), len(names), len(self.classes))
        return dict(zip(names, scores.unbind(1), strict=True))

    def quick_pass(self, device: torch.device, as_fitted: bool = False) -> QuickPass:
        """Its stem and blocks on `device`, made ready for many images.

        They run in float32 or, `as_fitted`, in the precision of the fit if that is possible here.
        """
        placed = self if device.type == "cpu" else copy_of(self).convolve_on(device)
        blocks = map(quick_block, placed.blocks)
        if (
            as_fitted
            and self.byte_ranges
            and ("int8" not in self.fitted_in or (placed is self and int8.works()))
        ):
            blocks = map(quick_block, placed.blocks, self.fitted_in, self.byte_ranges, strict=False)
        return QuickPass(placed.stem, list(blocks), self.mirror)

    def kept_features(self) -> KeptFeatures:
        """The features in its `feature_folders` that this very stem and these blocks have given."""
        frozen = [tensor for module in (self.stem, *self.blocks) for tensor in module.state_dict().values()]
        steps = self.stem.program.steps if isinstance(self.stem, Backbone) else None
        specs = [block.spec.model_dump() for block in self.blocks]
        owner = digest(
            checksum(frozen),
            steps,
            specs,
            self.mirror,
            self.image_shape,
            [list(each) for each in self.byte_ranges],
        )
        return KeptFeatures(owner, sum(size.features for size in self.sizes().values()), self.feature_folders)

    def image_options(self, skip_unreadable: bool = False) -> ImageOptions:
        """How to decode pictures for it."""
        channels, height, width = self.image_shape
        return ImageOptions((height, width), channels, skip_unreadable=skip_unreadable, framing=self.framing)

    def unseen(
        self,
        source: Any,
        skip_unreadable: bool = False,
        include_seen: bool = False,
        progress: Progress = silent,
    ) -> Unseen:
        """The images to score it on, from a `source` as `load_data` takes it, less those that it has seen."""
        options, seen = replace(self.image_options(skip_unreadable), progress=progress), self.seen
        if include_seen:
            seen = torch.empty(0, dtype=torch.int64)
        found = unseen_images(source, options, self.classes, seen, self.scale, self.held_out)
        doubts = [UNCHECKED] * (seen is None and not found.left_out)
        doubts += [PARTLY_CHECKED] * (not self.seen_is_whole and found.split.fingerprint != self.held_out)
        return replace(found, notes=found.notes + doubts)

    def check_takes_files(self) -> list[str]:
        """Refuses if image files cannot be brought to its scale. Returns any doubts."""
        if self.scale:
            return self.scale.check_takes(Scale(), "image files")
        looks_centred = isinstance(self.stem, Preprocess) and not 0.02 < float(self.stem.mean.mean()) <= 1
        return looks_centred * [
            "Warning: this model does not store the scale of its images, and their mean is unusual for values"
            " from 0 to 1. If it was fitted on centred or standardised arrays, these predictions are wrong."
        ]

    def sizes(self) -> dict[str, BlockSize]:
        """By cut: the output's shape, the number of features, and that step's own cost for one view."""
        sizes = [self.stem.size()]
        for block in self.blocks:
            sizes.append(block.size(sizes[-1].output_shape))
        return dict(zip(self.cut_names, sizes[not self.stem.cut_name :], strict=True))

    def costs(self) -> dict[str, tuple[int, int]]:
        """The FLOPs, over all of an image's views, and the parameters, up to each cut."""
        sizes = self.sizes()
        flops = accumulate(self.views * size.flops for size in sizes.values())
        parameters = accumulate(size.parameters for size in sizes.values())
        return dict(zip(sizes, zip(flops, parameters, strict=True), strict=True))

    def table(self) -> "DataFrame":  # noqa: UP037
        """One row a cut: its output's `shape`, its `features`, the costs so far, and its accuracy."""
        columns = ["cut", "shape", "features", "flops", "parameters", "validation_accuracy"]
        cuts = zip(self.sizes().items(), self.costs().values(), self.cut_readouts, strict=True)
        rows = (
            (name, size.output_shape, size.features, *costs, float(readout.validation_accuracy))
            for (name, size), costs, readout in cuts
        )
        return data_frame(rows, columns).set_index("cut")

    def __repr__(self) -> str:
        widths = ", ".join(str(block.spec.width) for block in self.blocks)
        parts = [f"{'×'.join(map(str, self.image_shape))} images", f"{len(self.classes):,} classes"]
        parts += [f"a stem cut at {self.stem.cut_name}"] if self.stem.cut_name else []
        parts += [f"{self.plan.rule} blocks of widths {widths}"] if widths else []
        if self.readouts:
            kind = "rbf" if isinstance(self.readout, RbfReadout) else type(self.readout).__name__
            accuracy = float(self.readout.validation_accuracy)
            parts.append(f"{'linear' if kind == 'Readout' else kind} readout, {accuracy:.1%} on validation")
        return f"<{type(self).__name__}: {'; '.join(parts)}>"

    def truncate(self, cut: str, fused: bool = False) -> Self:
        """A copy that ends at `cut`, with that cut's readout or, if `fused`, one over all cuts up to it."""
        if cut not in self.cut_names:
            raise unknown_name("cut", cut, self.cut_names)
        depth = self.cut_names.index(cut) + 1
        if fused and depth > 1 and cut not in self.fusions:
            raise UserError(
                "this network was cut without its fused readouts. Truncate the whole one instead."
            )
        small = copy_of(self)
        for name in self.cut_names[depth:]:
            delattr(small, name)
            del small.readouts[name]
        del small.cut_names[depth:]
        small.candidates = ()
        for name in self.fusions:
            if not fused or name not in small.readout_keys:
                del small.fusions[name]
        return small

    def on_cpu(self) -> Self:
        """Itself or, if the user has moved it to a device, a copy. Its `resources` say where a job runs."""
        tensors = (*self.parameters(), *self.buffers())
        return self if all(each.is_cpu for each in tensors) else copy_of(self).cpu()

    def convolve_on(self, device: torch.device) -> Self:
        """Move the stem and the blocks. The readouts stay on the CPU, since not every device has float64."""
        for module in (self.stem, *self.blocks):
            module.to(device)
        return self

    def files(self) -> dict[str, bytes | str]:
        """The content of the model's folder, by file name."""
        backbone = self.stem if isinstance(self.stem, Backbone) else None
        if self.stem.cut_name and not backbone:
            raise UserError(
                "a probed cut is no model folder. Use `layerwise probe --out` to store this cut,"
                " `layerwise.export` to write it whole, or `layerwise.fit` with a `backbone`."
            )
        inputs = [self.image_shape] * (not backbone) + [size.output_shape for size in self.sizes().values()]
        names = self.cut_names[bool(backbone) :]
        architecture = Architecture(
            image_shape=self.image_shape,
            classes=list(self.classes),
            backbone=backbone.spec if backbone else None,
            blocks=[block.spec for block in self.blocks],
            filled=[block.filled for block in self.blocks],
            recipes={
                name: BlockRecipe.of(copy_of(block).cpu(), shape)
                for name, block, shape in zip(names, self.blocks, inputs, strict=False)
                if type(block) is not Block
            },
            fused=self.is_fused,
            fitted_in=self.fitted_in[: len(self.blocks)],
            plan=self.plan,
            held_out=self.held_out,
            **{name: getattr(self, name) for name in STORED_AS_THEY_ARE},
        )
        others = {SEEN: self.seen, LEDGER: self.ledger}
        if backbone:
            others[PROGRAM] = torch.frombuffer(bytearray(backbone.program.text()), dtype=torch.uint8)
        return model_files(
            architecture, self.state_dict() | {n: t for n, t in others.items() if t is not None}
        )

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder that `layerwise.load` opens."""
        write_model(Path(folder), self.files())
        self.save_features(Path(folder))

    def save_features(self, folder: Path) -> None:
        """Put the kept features of its images in its model `folder`, and take any others out."""
        place = (folder / IN_MODEL_FOLDER).absolute()
        if self.ledger is None or not self.feature_folders:
            forget_features(place)
        else:
            self.kept_features().store(place, self.ledger[:, KEY])
            self.feature_folders = (place, *self.feature_folders)

    def _scaling(self, images: Images) -> Step:
        """From the caller's images to those that the stem takes. An exported file leaves that to its user."""
        if torch.compiler.is_compiling():
            return unit_range
        divisor = 1.0
        if self.scale:
            divisor = self.scale.divisor(images)
        elif isinstance(self.stem, Preprocess):
            divisor = unstored_divisor(images, float(self.stem.mean.mean()))
        return unit_range if divisor == 1 else lambda batch: unit_range(batch) / divisor

    def _output(self, features: list[Tensor]) -> Tensor:
        return self.readout(torch.cat(features, 1) if self.is_fused else features[-1])
