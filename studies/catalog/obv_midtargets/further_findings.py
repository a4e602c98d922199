"""The obv-midtargets report's sections on the code's length, wrong labels, a middle loss and superclasses."""

from functools import partial

from layerwise.rules.backprop import BACKPROP
from studies.analysis.comparisons import Comparison, Side, compare
from studies.analysis.outcomes import AnyOutcomes, MissingArm, Where
from studies.catalog.obv_midtargets.further_arms import (
    GROUPED,
    GROUPED_BACKPROP,
    NO_LABELS,
    PLAIN_BACKPROP,
    RANDOM_BACKPROP,
    RANDOM_GROUPS,
    FurtherArms,
    middle_loss_arm,
    noisy_arm,
)
from studies.catalog.obv_midtargets.settings import OBV, RANDOM_CODE, SPOKEN
from studies.report.charts import LINES, accuracy_dots, depth_table
from studies.runs.findings import Claim, Figure, Section, capitalised, counted, listed

GROWING_SHORTLIST = (
    " It picks its filters from a shortlist, which grows with the code so that near copies do not fill it."
    " The study's authors added that after seeing a long code score lower on CIFAR-10's test images."
)

Pair = tuple[Side, Side, str]
"""Two sides, and the words that open their sentence."""


def length_section(outcomes: AnyOutcomes, arms: FurtherArms) -> Section:
    full, k = Side(f"the full OBV of {arms.full_length} entries", OBV), len(arms.data.classes)
    by_length = {length: Side(arm, arm) for arm, length in arms.lengths.items()}
    random = Side(f"a random code of {arms.full_length} entries", RANDOM_CODE)
    pairs = [(full if n < arms.full_length else random, side, "") for n, side in by_length.items()]
    claims = _claims(outcomes, arms, pairs)
    sides = [first for first, _, _ in pairs] + list(by_length.values())
    sides = sorted(
        set(sides), key=lambda side: (arms.lengths.get(side.arm, arms.full_length), side == random)
    )
    owners = ["random code" if "random" in side.name else OBV for side in sides]
    return Section(
        title="Does the length of the code matter?",
        text=[
            f"Each entry of a code splits the {k} classes in two, and the obv rule draws its filters from"
            " those splits. A shortened OBV keeps enough entries to tell all classes apart, and is no longer"
            " orthogonal. A longer OBV would only repeat its entries, so longer codes are random. A block"
            f" uses at most {arms.settings.network.max_splits} splits, drawn afresh for each block."
            + GROWING_SHORTLIST
            * arms.settings.growing_shortlist
        ],
        claims=claims,
        figures=[_dots("code-length", outcomes, sides, owners)],
    )


def noise_section(outcomes: AnyOutcomes, arms: FurtherArms) -> Section:
    names, shares = [*SPOKEN.values(), NO_LABELS], arms.settings.label_noise
    sides = {share: [Side(name, noisy_arm(name, share)) for name in names] for share in shares}
    pairs = [
        (ours, other, f"with {100 * share:g}% wrong labels")
        for share, (ours, *others) in sides.items()
        for other in others
    ]
    return Section(
        title="Does the code matter when labels are wrong?",
        text=[
            "A share of the training and validation images get another class, drawn at random. Blocks and"
            " classifiers all learn from those labels, and the test labels stay right. The blocks that learn"
            f" without labels use {arms.settings.label_free[0]}."
        ],
        claims=_claims(outcomes, arms, pairs),
        tables=[depth_table(outcomes, [side.arm for some in sides.values() for side in some])],
    )


def middle_loss_section(outcomes: AnyOutcomes, arms: FurtherArms) -> Section:
    plain = Side("plain backprop", PLAIN_BACKPROP, -1)
    ours, *others = (
        Side(f"{words} in the middle", middle_loss_arm(code), -1) for code, words in SPOKEN.items()
    )
    claims = _claims(outcomes, arms, [(ours, other, "") for other in (plain, *others)])
    how = (
        "The block has too few channels for the code, so a trained linear head reads it. Such a head can turn"
        " OBV and one-hot codes into each other."
        if arms.middle_has_head
        else "Each entry of the code is the mean activity of its own group of channels. A trained head would"
        " be able to turn OBV and one-hot codes into each other, so there is none."
    )
    weights = listed(f"{weight:g}" for weight in arms.settings.middle_losses)
    return Section(
        title="Does a code in the middle help backprop?",
        text=[
            f"These networks are trained end to end, with a second loss that pulls block {arms.middle + 1}"
            f" toward the code of the image's class. {how} Each keeps the learning rate that plain"
            f" backprop chose, and tries these weights for that loss: {weights}. A linear"
            " classifier on the last block scores each network, since that is what backprop's own output"
            " reads."
        ],
        claims=claims,
        figures=[
            _dots("middle-loss", outcomes, [plain, ours, *others], [BACKPROP, OBV, "bnv", "random code"])
        ],
    )


def superclass_section(outcomes: AnyOutcomes, arms: FurtherArms, label_free: str) -> Section:
    def grouped(where: Where = None, arm: str = GROUPED) -> Side:
        return Side("superclasses as early targets", arm, where)

    whole, middle = "for the whole network", f"at block {arms.middle + 1}"
    forward = [
        (grouped(), Side("the classes as targets throughout", OBV), whole),
        (grouped(), Side("random groups as early targets", RANDOM_GROUPS), whole),
        (grouped(arms.middle), Side(NO_LABELS, label_free, arms.middle), middle),
    ]
    rivals = {
        "no middle loss": PLAIN_BACKPROP,
        "random groups as early targets": RANDOM_BACKPROP,
        "the classes as middle targets": middle_loss_arm(OBV),
    }
    ours = grouped(-1, GROUPED_BACKPROP)
    backward = [(ours, Side(name, arm, -1), "under backprop") for name, arm in rivals.items()]
    found = _comparisons(outcomes, arms, forward + backward)
    # A gain at one block, or over a middle loss that does harm, is no answer to the title.
    answers = [
        superclass_answer(how, plain[1].name, found[plain], found[control])
        for how, (plain, control, _) in {"With no gradients": forward, "Under backprop": backward}.items()
        if plain in found and control in found
    ]
    return Section(
        title="Do targets for an easier problem help the whole problem?",
        text=[
            f"The {len(arms.data.classes)} classes fall into {len(set(arms.groups))} superclasses. Here the"
            f" superclasses are the targets of the first {counted(arms.middle + 1, 'block')}, and the classes"
            " those of the rest. The control has groups of the same sizes, drawn at random. Every score is"
            " for telling the classes apart.",
            *answers,
        ],
        claims=[each.claim for each in found.values()],
        tables=[depth_table(outcomes, [OBV, GROUPED, RANDOM_GROUPS, label_free])],
    )


def superclass_answer(how: str, plain_name: str, plain: Comparison, control: Comparison) -> str:
    """Superclasses against training without them, which is `plain`, and against random groups."""
    gain = "help" if control.difference.side > 0 else "help, but not clearly more than random groups"
    effect = {1: gain, 0: "give no clear gain", -1: "do harm"}[plain.difference.side]
    return (
        f"{how}, superclasses {effect}. The network scores {plain.first.brief()} with them,"
        f" {plain.second.brief()} with {plain_name}, and {control.second.brief()} with random groups."
    )


def _comparisons(outcomes: AnyOutcomes, arms: FurtherArms, pairs: list[Pair]) -> dict[Pair, Comparison]:
    """One family of comparisons, of those `pairs` whose arms finished."""
    if not (present := [pair for pair in pairs if pair[0].arm in outcomes and pair[1].arm in outcomes]):
        raise MissingArm("this section's arms")
    judge = partial(compare, outcomes, margin=arms.settings.margin, family=len(present))
    return {(first, second, when): judge(first, second, when=when) for first, second, when in present}


def _claims(outcomes: AnyOutcomes, arms: FurtherArms, pairs: list[Pair]) -> list[Claim]:
    return [each.claim for each in _comparisons(outcomes, arms, pairs).values()]


def _dots(name: str, outcomes: AnyOutcomes, sides: list[Side], owners: list[str]) -> Figure:
    present = [(side, owner) for side, owner in zip(sides, owners, strict=True) if side.arm in outcomes]
    shared = outcomes.on_shared_seeds([side.arm for side in sides])
    rows = {capitalised(side.name): shared.accuracy(side.arm, side.where) for side, _ in present}
    return Figure(name=name, caption=LINES, panels=[accuracy_dots(rows, [owner for _, owner in present])])
