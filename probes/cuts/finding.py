"""The places where a network can be cut, and the ones that a person would pick."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

import torch
from torch import Tensor, nn

from layerwise.base.errors import UserError, unknown_name
from layerwise.compute.disk import Images
from probes.cuts.axes import ChannelAxis, Layout
from probes.cuts.hooks import Site
from probes.cuts.orienting import Choices, orient
from probes.cuts.trace import Call, trace

INPUT = "input"
MAX_DEFAULT_CUTS = 24
# A module with more of the arithmetic than this is the trunk, not a block of it.
TRUNK_SHARE = 2 / 3


@dataclass(frozen=True)
class Cut:
    """`flops` is for one image, at two a multiply-add. Costs run from the input to here."""

    name: str
    site: Site
    shape: tuple[int, ...]
    layout: Layout
    flops: int
    parameters: int
    used: frozenset[str]
    is_default: bool
    choices: Choices = field(default_factory=dict, compare=False)
    """Where its axes could not be told apart, the layouts that it could have. `layout` is the usual one."""

    def with_channels(self, axis: ChannelAxis | None) -> Cut:
        """Itself, with any doubt about its axes settled by the user."""
        if not self.choices:
            return self
        if axis is None:
            raise UserError(
                f"cannot tell which axis of cut {self.name!r}, of shape {'×'.join(map(str, self.shape))}, has"
                " the channels. Give --channel-axis first or last, or leave it out of --cuts."
            )
        return replace(self, layout=self.choices[axis], choices={})


def find_cuts(model: nn.Module, inputs: Tensor, untrained: frozenset[str] = frozenset()) -> list[Cut]:
    """Every module call that gives activations for each image, shallow to deep. `inputs` has 3 images.

    No cut lies past an `untrained` parameter.
    """
    calls = trace(model, inputs[:2].clone())
    of_three = {call.site: call.shape for call in trace(model, inputs.clone())}
    batch_axes = {}
    for call in calls[:-1] or calls:
        sizes = list(zip(call.shape or (), of_three.get(call.site) or (), strict=False))
        if call.shape and 0 not in call.shape and (2, 3) in sizes and not call.used & untrained:
            batch_axes[call.site] = sizes.index((2, 3))
    usable = [call for call in calls if call.site in batch_axes]
    if untrained and not any(call.flops for call in usable):
        raise UserError("the checkpoint has no weights for this model's first layers. Check what it is for.")
    if not usable:
        raise UserError("no module of this model returns a float tensor with a row for each image to probe.")
    choices = orient(model, inputs, usable, batch_axes)
    layouts = {site: next(iter(some.values())) for site, some in choices.items()}
    repeats = Counter(call.site[0] for call in calls)
    declared = [
        call for call in usable if call.site in [(name, 1) for name in getattr(model, "cut_names", ())]
    ]
    defaults = {call.site for call in declared or _natural(usable, layouts, calls[-1].flops)}
    counts = {name: parameter.numel() for name, parameter in model.named_parameters()}
    return [
        Cut(
            _name(call.site, repeats),
            call.site,
            tuple(n for axis, n in enumerate(call.shape or ()) if axis != layouts[call.site].batch_axis),
            layouts[call.site],
            call.flops // 2,
            sum(counts[name] for name in call.used),
            call.used,
            call.site in defaults,
            choices[call.site] if len(choices[call.site]) > 1 else {},
        )
        for call in usable
    ]


def input_cut(images: Images) -> Cut:
    _, channels, height, width = images.shape
    layout = Layout(batch_axis=0, channel_axis=1, channels=channels, size=(height, width))
    return Cut(INPUT, ("", 0), (channels, height, width), layout, 0, 0, frozenset(), True)


def pick_cuts(cuts: Sequence[Cut], names: Sequence[str] | None) -> list[Cut]:
    """The named cuts in the network's order, or the default ones."""
    if not names:
        return [cut for cut in cuts if cut.is_default]
    known = [cut.name for cut in cuts]
    for name in names:
        if name not in known and name != INPUT:
            raise unknown_name("cut", name, known, "`layerwise probe MODEL --list --all` shows them all.")
    if set(names) == {INPUT}:
        raise UserError("the input is always probed, as the baseline. Name at least one cut besides.")
    return [cut for cut in cuts if cut.name in names]


def _name(site: Site, repeats: Counter[str]) -> str:
    path, call = site
    name = path or "output"
    # A module may itself be called "input".
    return f"{name}#{call}" if (repeats[path] > 1 and call > 1) or name == INPUT else name


def _natural(calls: list[Call], layouts: dict[Site, Layout], total: int) -> list[Call]:
    """One cut after each piece of arithmetic, at places that nothing bypasses."""

    def is_trunk(call: Call | None) -> bool:
        return call is None or call.parent is None or call.flops - call.flops_before > TRUNK_SHARE * total

    def best_of(run: list[Call]) -> Call:
        # A global pool or a flatten adds nothing that the probe's own pooling would not.
        spatial = [call for call in run if layouts[call.site].size != (1, 1)] or run
        blocks = [call for call in spatial if not call.is_leaf]
        if ends := [call for call in blocks if not is_trunk(call)]:
            return ends[-1]
        return blocks[0] if blocks else spatial[-1]

    candidates = [call for call in calls if call.flops and (not call.is_leaf or is_trunk(call.parent))]
    whole = [call for call in candidates if not call.bypassed]
    if len({call.flops for call in whole}) < 3:  # Skip connections span the network, as in a U-Net.
        whole = [call for call in candidates if not call.bypassed or is_trunk(call.parent)]
    picked = [best_of(list(run)) for _, run in groupby(whole, lambda call: call.flops)]
    return _thinned(picked or calls[-1:])


def _thinned(calls: list[Call]) -> list[Call]:
    """The last cut, then the ends of stages before the blocks within them, evenly spaced."""

    def nesting(call: Call) -> int:
        return call.site[0].count(".")

    kept = calls[-1:]
    for _, group in groupby(sorted(calls[:-1], key=nesting), nesting):
        level = list(group)
        room = min(len(level), MAX_DEFAULT_CUTS - len(kept))
        kept += [level[index] for index in torch.linspace(0, len(level) - 1, room).round().int().tolist()]
    return kept
