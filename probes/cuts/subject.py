"""A model made ready for probing: how to feed it, and where it can be cut."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from layerwise.base.errors import UserError
from layerwise.base.seeds import seeded
from layerwise.base.text import first_few
from layerwise.compute.disk import Images
from layerwise.compute.resources import ONE_CPU_PROCESS, Resources
from layerwise.data.framing import Framing
from layerwise.data.levels import unit_range
from layerwise.solving.moments import check_finite
from probes.cuts.borrowing import borrowed
from probes.cuts.checks import drops_batch_axis, unsteadiness
from probes.cuts.finding import INPUT, Cut, find_cuts, input_cut, pick_cuts
from probes.cuts.footprint import Footprint, TooLarge
from probes.cuts.hooks import tap
from probes.cuts.pooling import Pool
from probes.models.declared import declared_recipe
from probes.models.hugging_face import untrained_parameters
from probes.models.prepare import Prepare, Preprocess, find_prepare
from probes.models.recipe import Recipe

# Pixels a batch as the model gets them: 8 images at 224×224.
BATCH_PIXELS = 8 * 224**2
# A batch is smaller where its activations would pass this.
BATCH_BYTES = 2**28


@dataclass(frozen=True)
class Subject:
    """`cuts` has every cut, shallow to deep, after the input's own. `notes` has what its checks found.

    `image_bytes` is the memory that one image takes on its way through the model.
    """

    model: nn.Module
    prepare: Prepare
    cuts: list[Cut]
    batch_size: int
    notes: tuple[str, ...] = ()
    image_bytes: int = 0
    needs_two: bool = False
    is_steady: bool = True
    framing: Framing | None = None
    """What its images have had before they get to `prepare`."""

    @classmethod
    def of(
        cls,
        model: nn.Module,
        images: Images,
        preprocess: Preprocess | None = None,
        *,
        framing: Framing | None = None,
        recipe: Recipe | None = None,
        trained_only: bool = True,
        resources: Resources = ONE_CPU_PROCESS,
    ) -> Subject:
        """Checks `model` on three of the `images`, which have had any `framing` already.

        A stored `recipe` takes the place of the one that the model declares.
        """
        if not isinstance(model, nn.Module):
            raise UserError(f"a {type(model).__name__} cannot be probed. Give a torch.nn.Module.")
        if any(isinstance(module, torch.jit.ScriptModule) for module in model.modules()):
            raise UserError("TorchScript modules take no hooks. Give the model as it was before scripting.")
        three, notes = images[torch.arange(3) % len(images)], list[str]()
        if not recipe and not preprocess and (declared := declared_recipe(model, notes)):
            recipe = declared.after(framing)
        untrained = untrained_parameters(model) if trained_only else frozenset()
        remedy = "Lower --image-size, or allow more memory."
        room = resources.spare_after(weight_bytes(model), "this model", remedy)
        with borrowed(model), seeded("dry run"), resources.full_precision():
            try:
                with Footprint(room) as footprint:
                    prepare = find_prepare(model, three, preprocess, recipe)
            except TooLarge:
                resources.spare_after(weight_bytes(model) + footprint.peak, "passing three images", remedy)
            inputs = prepare(three)
            cuts = find_cuts(model, inputs, untrained)
            doubts, needs_two = list(unsteadiness(model, inputs, cuts)), drops_batch_axis(model, inputs, cuts)
        if layers := sorted({name.rpartition(".")[0] for name in untrained}):
            notes.append(
                f"The checkpoint has no weights for {first_few(layers)}, so the cuts end before that."
            )
        if math.prod(inputs.shape[-2:]) > BATCH_PIXELS:
            notes.append(
                "The model gets each image at {}×{} pixels, which is slow.".format(*inputs.shape[-2:])
            )
        image_bytes = footprint.peak // 3 + 1
        size = min(
            max(4, min(128, BATCH_PIXELS // math.prod(inputs.shape[-2:]))), max(2, BATCH_BYTES // image_bytes)
        )
        cuts = [input_cut(images), *cuts]
        return cls(model, prepare, cuts, size, (*notes, *doubts), image_bytes, needs_two, not doubts, framing)

    def pick(self, names: Sequence[str] | None = None) -> list[Cut]:
        """The named cuts, or the default ones, without the input."""
        return pick_cuts(self.cuts[1:], names)

    def cut(self, name: str) -> Cut:
        return self.cuts[0] if name == INPUT else self.pick([name])[0]

    def batches(self, images: Images) -> Iterator[Tensor]:
        return (images[rows] for rows in self._rows(len(images)))

    def _rows(self, n: int) -> list[slice]:
        count = math.ceil(n / self.batch_size)
        return [slice(n * index // count, n * (index + 1) // count) for index in range(count)]

    def stream(
        self,
        images: Images,
        pools: Mapping[str, Pool],
        resources: Resources = ONE_CPU_PROCESS,
        bfloat16: bool = False,
    ) -> Iterator[tuple[slice, dict[str, Tensor]]]:
        """The rows of each of this worker's batches, and its features at all these cuts from one pass.

        The model and the pools must be on the device already. The features come back on the CPU.
        """
        sites = {name: self.cut(name).site for name in pools if name != INPUT}
        takers = {site: pools[name] for name, site in sites.items()}
        for rows in self._rows(len(images))[resources.team.rank :: resources.team.size]:
            batch = images[rows]
            inputs = self.prepare(batch).to(resources.device)
            if self.needs_two and len(batch) == 1:
                inputs = torch.cat([inputs, inputs])
            with torch.autocast(resources.device.type, torch.bfloat16) if bfloat16 else nullcontext():
                taken = tap(self.model, inputs, takers)
            features = {
                name: taken[sites[name]][: len(batch)]
                if name in sites
                else pools[name](unit_range(batch).to(resources.device))
                for name in pools
            }
            for name, values in features.items():
                check_finite(values, f"cut {name!r}", rows.start)
            yield rows, {name: values.cpu() for name, values in features.items()}

    def features(self, images: Images, pools: Mapping[str, Pool]) -> dict[str, Tensor]:
        features = {name: torch.empty(len(images), pool.spec.features) for name, pool in pools.items()}
        with borrowed(self.model):
            for rows, batch in self.stream(images, pools):
                for name, values in batch.items():
                    features[name][rows] = values
        return features


def weight_bytes(model: nn.Module) -> int:
    return sum(weight.nbytes for weight in model.parameters() if not nn.parameter.is_lazy(weight))
