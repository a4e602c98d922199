"""Groups of classes, as the targets of a network's early blocks."""

from collections.abc import Mapping, Sequence

import torch

from layerwise.base.errors import UserError
from layerwise.base.seeds import generator
from layerwise.base.text import first_few
from layerwise.data.arrays import class_name

# The 20 superclasses that Krizhevsky, Nair and Hinton gave CIFAR-100.
CIFAR_100 = (
    "beaver dolphin otter seal whale",
    "aquarium_fish flatfish ray shark trout",
    "orchid poppy rose sunflower tulip",
    "bottle bowl can cup plate",
    "apple mushroom orange pear sweet_pepper",
    "clock keyboard lamp telephone television",
    "bed chair couch table wardrobe",
    "bee beetle butterfly caterpillar cockroach",
    "bear leopard lion tiger wolf",
    "bridge castle house road skyscraper",
    "cloud forest mountain plain sea",
    "camel cattle chimpanzee elephant kangaroo",
    "fox porcupine possum raccoon skunk",
    "crab lobster snail spider worm",
    "baby boy girl man woman",
    "crocodile dinosaur lizard snake turtle",
    "hamster mouse rabbit shrew squirrel",
    "maple_tree oak_tree palm_tree pine_tree willow_tree",
    "bicycle bus motorcycle pickup_truck train",
    "lawn_mower rocket streetcar tank tractor",
)


def group_numbers(given: Mapping[str, Sequence[str | int]], classes: Sequence[str]) -> list[int]:
    """Each class's group, from the `given` members of each or else CIFAR-100's. Empty if there are none."""
    groups = [list(map(class_name, members)) for members in given.values()] or [g.split() for g in CIFAR_100]
    members = [name for group in groups for name in group]
    if not given and set(members) != set(classes):
        return []
    for fault, names in {
        "names classes that the data lacks": [name for name in members if name not in classes],
        "leaves out": [name for name in classes if name not in members],
        "repeats": [name for name in classes if members.count(name) > 1],
    }.items():
        if names:
            raise UserError(
                f"`superclasses` {fault}: {first_few(names)}. Put each class in exactly one group."
            )
    if len(groups) < 2 or not all(groups):
        raise UserError("`superclasses` needs two or more groups, each with a class in it.")
    numbers = {name: number for number, group in enumerate(groups) for name in group}
    return [numbers[name] for name in classes]


def regrouped_at_random(groups: Sequence[int], seed: int) -> list[int]:
    """Groups of the same sizes, whose classes have nothing in common."""
    return [
        groups[index] for index in torch.randperm(len(groups), generator=generator(seed, "random groups"))
    ]
