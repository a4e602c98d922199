"""Refusing at once a plan that would fail in the middle of training."""

import math
from bisect import bisect_right

from layerwise.base.errors import UserError
from layerwise.compute.disk import BATCH_BYTES
from layerwise.compute.precision import Format, number_format
from layerwise.compute.resources import ONE_CPU_PROCESS, Resources
from layerwise.compute.stream import IMAGES_PER_TURN, batch_size
from layerwise.compute.team import Team
from layerwise.data.dataset import Dataset, Shape
from layerwise.network.block import BlockSpec
from layerwise.network.plan import CANDIDATES_PER_FILTER, Plan
from layerwise.rules.shared.lesson import blocks_book
from layerwise.rules.shared.rule import find_rule, rule_options, schedule_of, suited
from layerwise.solving.moments import CHUNK
from layerwise.solving.node_systems import solver_bytes

# Without a budget, activations past this size are computed again on each pass instead of being kept.
CACHE_BYTES = 5 * 2**29
# Without a budget, tiles of the nodes' matrix past this size are made again at each step.
TILE_BYTES = 4 * 2**30
IMAGES_A_DIRECTION = 8
LOWERED_BATCH_VALUES = 2**21
# The scales of a lower precision are set, and checked, on this many images, or on fewer large ones.
SCALING_IMAGES, LARGE_MAP_BYTES = 128, 3 * 2**19
# A node on every image takes time as their square. Past that, or past the memory, only some get one.
NODE_ON_EVERY_IMAGE_UP_TO = 120_000
FEWEST_NODES, MOST_CHOSEN_NODES = 1024, 24_576


def check_plan(plan: Plan, data: Dataset, resources: Resources = ONE_CPU_PROCESS) -> int:
    """Check the plan's rule, options, code, precision and memory. Returns the bytes left for a cache."""
    if plan.readout == "auto":
        raise UserError("only a fit on a backbone chooses its kind of readout. Give --readout linear or rbf.")
    plan = suited(plan.for_classes(len(data.classes)), data.shape, len(data.classes))
    rule_options(plan)
    blocks_book(plan, len(data.classes), 0)
    fit_format(plan, data, resources)
    needed = memory_needed(plan, data, resources.team)
    lower = "`shortlist`, " * (plan.shortlist > CANDIDATES_PER_FILTER) + "--widths or --image-size"
    spare = resources.spare_after(
        needed, "training this network", f"Lower {lower}, or choose a smaller --preset."
    )
    if plan.readout == "rbf":
        node_budget(plan, data, resources)
    return spare if resources.memory else min(spare, CACHE_BYTES)


def fit_format(plan: Plan, data: Dataset, resources: Resources) -> Format:
    flops = sum(size.flops for _, size in plan.layout(data.shape, find_rule(plan.rule).block))
    operations = len(data.train) * plan.chosen.training_views * flops
    return number_format(plan.chosen_precision, resources.device, operations)


def lowered_batch(plan: Plan, data: Dataset) -> int:
    """Images a batch in a lower precision, where each call costs more and each image less."""
    layout = plan.layout(data.shape, find_rule(plan.rule).block)
    largest = max(math.prod(data.shape), *(math.prod(size.output_shape) for _, size in layout))
    return min(IMAGES_PER_TURN, 2 ** int(math.log2(max(1, LOWERED_BATCH_VALUES // largest))))


def scaling_images(spec: BlockSpec, shape: Shape) -> int:
    size = _map_bytes(spec, shape)
    return SCALING_IMAGES if size <= LARGE_MAP_BYTES else max(2, 2 * BATCH_BYTES // size)


def _map_bytes(spec: BlockSpec, shape: Shape) -> int:
    """Of one input of this shape or of its responses, whichever is larger."""
    return 4 * max(shape[0], spec.width // spec.stride**2) * shape[1] * shape[2]


def direction_images(plan: Plan, data: Dataset) -> int:
    """How many images each cut's directions are found on."""
    return min(len(data.train), CHUNK * math.ceil(IMAGES_A_DIRECTION * plan.chosen.cut_directions / CHUNK))


def node_budget(
    plan: Plan, data: Dataset, resources: Resources, sizes: list[int] | None = None
) -> tuple[int, int]:
    """How many nodes an RBF readout gets, and the bytes left over for making its solve quicker.

    `sizes` counts each cut's features, by default those of the plan's own blocks.
    """
    n, k = len(data.train), len(data.classes)
    sizes = sizes or [size.features for _, size in plan.layout(data.shape, find_rule(plan.rule).block)]
    directions = min(plan.chosen.node_directions, _reduced_size(plan, data, sizes))
    held = data.bytes_in_memory + _held_for_rbf(plan, data, sizes)

    def needed(nodes: int) -> int:
        return solver_bytes(nodes, n, directions, k)

    if (nodes := plan.nodes) is None:
        spare = resources.spare_after(held, "the RBF readout", "Lower --widths, or use --readout linear.")
        some = range(min(n, FEWEST_NODES), min(n - 1, MOST_CHOSEN_NODES) + 1)
        if n <= FEWEST_NODES or (n <= NODE_ON_EVERY_IMAGE_UP_TO and needed(n) <= spare):
            nodes = n
        else:
            nodes = some[max(0, bisect_right(some, spare, key=needed) - 1)]
    nodes = min(nodes, n)
    remedy = "Lower --nodes, or use --readout linear."
    spare = resources.spare_after(held + needed(nodes), f"a readout of {nodes:,} nodes", remedy)
    return nodes, spare if resources.memory else min(spare, TILE_BYTES)


def block_images(plan: Plan, data: Dataset) -> int:
    """Moments settle on a sample of the training images, while learning in steps gains from them all."""
    wanted = plan.block_images if schedule_of(plan) else plan.chosen.block_images
    return min(wanted or len(data.train), len(data.train))


def memory_needed(plan: Plan, data: Dataset, team: Team) -> int:
    """Bytes at the peak, with nothing cached. Past d images, it does not grow with their number."""
    layout, n, k = plan.layout(data.shape, find_rule(plan.rule).block), len(data.train), len(data.classes)
    sizes, patch = [size.features for _, size in layout], max(spec.patch_size for spec, _ in layout)
    whitening = 28 * patch**2 + 12 * patch * CHUNK
    shortlisted = min(plan.shortlist * max(spec.width for spec, _ in layout), plan.max_splits * patch)
    picking = 4 * shortlisted**2 * (plan.rule == "obv")
    solving = (
        _reducing_bytes(plan, data, sizes) if plan.readout == "rbf" else linear_bytes(plan, data, sizes, team)
    )
    inputs = zip(
        (spec for spec, _ in layout), (data.shape, *(size.output_shape for _, size in layout)), strict=False
    )
    scaling = max(4 * min(n, scaling_images(*each)) * _map_bytes(*each) for each in inputs)
    held = data.bytes_in_memory + 12 * block_images(plan, data) * k
    return (
        held
        + _batch_bytes(plan, data)
        + max(solving, whitening, picking, scaling * (plan.chosen_precision != "float32"))
    )


def check_readouts(plan: Plan, data: Dataset, sizes: list[int], held: int, resources: Resources) -> int:
    """For a network that is there already, with cuts of these `sizes`. Returns the bytes left over."""
    if plan.readout != "linear":
        node_budget(plan, data, resources, sizes)
    is_rbf = plan.readout == "rbf"
    solving = (
        _reducing_bytes(plan, data, sizes) if is_rbf else linear_bytes(plan, data, sizes, resources.team)
    )
    job, remedy = f"a readout of {sum(sizes):,} features", "Allow more memory, or fit with an earlier --cut."
    return resources.spare_after(data.bytes_in_memory + held + solving, job, remedy)


def linear_bytes(plan: Plan, data: Dataset, sizes: list[int], team: Team) -> int:
    n, d, k = len(data.train), sum(sizes), len(data.classes)
    rows = min(n, d) if team.size == 1 else d
    products = 12 * d * rows + 4 * d * (4 * min(n, CHUNK) + len(data.validation))
    return products + 8 * d * k * len(sizes) * (len(plan.penalties) + 2)


def _batch_bytes(plan: Plan, data: Dataset) -> int:
    """One batch on its way through the blocks. A block holds several copies of its responses."""
    rule = find_rule(plan.rule)
    responses = [
        math.prod(size.output_shape) * spec.pool**2 for spec, size in plan.layout(data.shape, rule.block)
    ]
    if schedule := schedule_of(plan):
        return 24 * min(schedule.batch_size, len(data.train)) * (math.prod(data.shape) + sum(responses))
    return 16 * batch_size(data.train.images) * (math.prod(data.shape) + max(responses))


def _reduced_size(plan: Plan, data: Dataset, sizes: list[int]) -> int:
    return sum(min(size, plan.chosen.cut_directions, len(data.train)) for size in sizes)


def _held_for_rbf(plan: Plan, data: Dataset, sizes: list[int]) -> int:
    """The directions, the projection, the moments, the validation features and the linear readouts."""
    d, reduced, k = sum(sizes), _reduced_size(plan, data, sizes), len(data.classes)
    matrices = (
        4 * d * (reduced // len(sizes) + 2 * min(plan.chosen.node_directions, reduced)) + 32 * reduced**2
    )
    return (
        matrices
        + 4 * reduced * len(data.validation)
        + 8 * k * len(sizes) * (d + reduced * len(plan.penalties))
    )


def _reducing_bytes(plan: Plan, data: Dataset, sizes: list[int]) -> int:
    """The larger of a steering readout of one cut, and the sample that directions are found on."""
    widest, n = max(sizes), block_images(plan, data)
    steering = 12 * widest * min(n, widest) + 16 * widest * min(n, CHUNK)
    sample = 4 * direction_images(plan, data) * (sum(sizes) + 2 * widest)
    return max(steering, sample + _held_for_rbf(plan, data, sizes))
