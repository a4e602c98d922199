"""What the obv-midtargets study concludes about OBV targets and other codes."""

from collections.abc import Iterable, Sequence
from functools import partial

from layerwise.rules.shared.rule import RULES
from studies.analysis.comparisons import Comparison, Side, compare
from studies.analysis.outcomes import Outcomes, where_possible
from studies.catalog.obv_midtargets.code_arms import CodeArm
from studies.catalog.obv_midtargets.further_arms import NO_LABELS, FurtherArms
from studies.catalog.obv_midtargets.further_findings import (
    length_section,
    middle_loss_section,
    noise_section,
    superclass_section,
)
from studies.catalog.obv_midtargets.records import MidtargetRecord
from studies.catalog.obv_midtargets.sections import columns_section, pictures_section
from studies.catalog.obv_midtargets.settings import HEADLESS, NO_RESIDUAL, OBV, SHUFFLED, MidtargetSettings
from studies.report.charts import BANDS, LINES, accuracy_dots, depth_chart, depth_table
from studies.runs.findings import Figure, Findings, Section, capitalised, listed
from studies.runs.records import NetworkRecord
from studies.study.damage import DEGRADATIONS
from studies.study.robustness import damage_figure, damage_table, right_under
from studies.study.study import Trial
from studies.study.tuning import tuning_section

OURS = Side("OBV targets", OBV)
TERMS = (
    "A middle target tells a hidden block what to aim at. An OBV gives each class a row of +1 and −1 that is"
    " orthogonal to the other classes' rows. The obv rule picks a block's filters to tell the +1 classes from"
    " the −1 classes, with no gradients, and it can aim at other codes too. Without labels, the filters are"
    " image patches or random. In every case the final classifier learns from the labels, and reads all"
    " blocks."
)


def midtarget_findings(
    outcomes: Outcomes[NetworkRecord],
    further: FurtherArms,
    code_arms: Sequence[CodeArm],
    trials: Iterable[Trial],
) -> Findings:
    settings, classes, tested = further.settings, further.data.classes, outcomes.of_kind(MidtargetRecord)
    rival = max(
        outcomes.finished(settings.label_free), key=lambda rule: outcomes.mean(rule, "validation_accuracy")
    )
    helps = compare(outcomes, OURS, Side(NO_LABELS, rival), settings.margin)
    others = [arm for arm in code_arms[1:] if arm.learner == OBV and arm.name in outcomes]
    codes = {
        arm.spoken: compare(outcomes, OURS, Side(arm.spoken, arm.name), settings.margin, len(others))
        for arm in others
    }
    controls = _controls(outcomes, settings)
    return Findings(
        answer=f"{_on_labels(helps, controls.get(SHUFFLED))} {_on_codes(codes)}".strip(),
        terms=f"{TERMS} Without labels, {rival} did best on validation images, so its score is given.",
        claims=[helps.claim, *(each.claim for each in codes.values())],
        figure=_headline(outcomes, rival, others),
        sections=where_possible(
            lambda: _controls_section(outcomes, settings, controls, len(classes)),
            lambda: length_section(outcomes, further),
            lambda: noise_section(outcomes, further),
            lambda: middle_loss_section(outcomes, further),
            lambda: superclass_section(outcomes, further, rival),
            lambda: _learners_section(outcomes, settings, code_arms),
            lambda: _degraded_section(tested, settings, code_arms, rival),
            lambda: columns_section(tested, settings, classes),
            lambda: pictures_section(tested, settings, classes, code_arms),
            lambda: tuning_section(trials, outcomes),
        ),
        limits=_limits(further, code_arms),
    )


def _on_labels(helps: Comparison, shuffled: Comparison | None) -> str:
    figures = (
        f"the network scores {helps.first.brief()} when its blocks learn toward OBVs, and"
        f" {helps.second.brief()} when they learn without labels ({helps.difference.points()})"
    )
    if helps.difference.side <= 0:
        return f"OBV targets {'do harm' if helps.difference.side else 'bring no clear gain'} here: {figures}."
    if shuffled and shuffled.difference.side <= 0:
        return (
            f"{capitalised(figures)}, but with shuffled labels as targets it scores"
            f" {shuffled.second.brief()}."
        )
    return f"Labels as middle targets help{_how_little([helps])}: {figures}."


def _how_little(comparisons: Iterable[Comparison]) -> str:
    return ", by less than the margin" * all(each.claim.verdict == "equivalent" for each in comparisons)


def _on_codes(codes: dict[str, Comparison]) -> str:
    """A gain over no labels says nothing of the code itself."""
    if not codes:
        return ""
    sides = {each.difference.side for each in codes.values()}
    verdict = (
        "OBVs beat the other codes"
        if sides == {1}
        else "OBVs are not the best code"
        if -1 in sides
        else "OBVs do not clearly beat every other code"
        if 1 in sides
        else "OBVs are not clearly better than other codes"
    )
    if sides == {1} or -1 in sides:
        verdict += _how_little(each for each in codes.values() if each.difference.side == min(sides))
    return (
        f"{verdict}: it scores"
        f" {listed(f'{each.second.brief()} with {name}' for name, each in codes.items())}."
    )


def _headline(outcomes: Outcomes[NetworkRecord], rival: str, others: Sequence[CodeArm]) -> Figure:
    arms = {OURS.name: OBV, **{arm.spoken: arm.name for arm in others}, NO_LABELS: rival}
    shared = outcomes.on_shared_seeds(list(arms.values()))
    rows = {capitalised(name): shared.accuracy(arm) for name, arm in arms.items()}
    dots = accuracy_dots(rows, [arm.partition(",")[0] for arm in arms.values()])
    return Figure(
        name="targets", caption=f"One architecture, with different middle targets. {LINES}", panels=[dots]
    )


def _limits(further: FurtherArms, code_arms: Sequence[CodeArm]) -> list[str]:
    settings, widths = further.settings, ", ".join(str(spec.width) for spec in further.specs)
    wanted = len(set(settings.headless_m)) * len({OBV, *settings.headless_codes})
    limits = [
        settings.tuning_note(),
        "Degraded images were never seen in training.",
        f"The blocks have {widths} filters. The gaps between rules can change with width.",
    ]
    if sum(arm.learner == HEADLESS for arm in code_arms) < wanted:
        limits.append("Headless arms whose OBV has more entries than a block has channels were left out.")
    return limits


def _controls(outcomes: Outcomes[NetworkRecord], settings: MidtargetSettings) -> dict[str, Comparison]:
    names = {
        SHUFFLED: "the same targets dealt to the wrong images",
        NO_RESIDUAL: "OBV targets with no residual",
    }
    names |= {r: f"the {r} rule" for r in settings.all_rules[1:] if r not in RULES or RULES[r].uses_labels}
    arms = [arm for arm in names if arm in outcomes]
    return {arm: compare(outcomes, OURS, Side(names[arm], arm), settings.margin, len(arms)) for arm in arms}


def _controls_section(
    outcomes: Outcomes[NetworkRecord], settings: MidtargetSettings, controls: dict[str, Comparison], k: int
) -> Section:
    return Section(
        title="Controls: where does the gain come from?",
        text=[
            "Shuffled targets deals the targets to the wrong images, and changes nothing else. Normally each"
            " block aims at what the block before it still gets wrong, which is called the residual. With no"
            " residual, every block aims at the labels.",
            "The obv rule looks at the energy of image patches, because plain regression of patches on class"
            f" codes gives at most {k - 1} independent filters here: one fewer than there are classes. The"
            " projection rule avoids that limit by adding a random projection of the input to the target.",
        ],
        claims=[each.claim for each in controls.values()],
        figures=[
            Figure(
                name="accuracy-by-depth",
                caption=f"Each block read alone by a linear classifier, and then the whole network. {BANDS}",
                panels=[
                    depth_chart(outcomes, settings.all_rules, "Against other rules", fused=True),
                    depth_chart(
                        outcomes, [OBV, NO_RESIDUAL, SHUFFLED], "Against its own controls", fused=True
                    ),
                ],
            )
        ],
        tables=[depth_table(outcomes, [*settings.all_rules, SHUFFLED, NO_RESIDUAL])],
    )


def _rivals(finished: Iterable[str], code_arms: Sequence[CodeArm]) -> list[tuple[CodeArm, CodeArm]]:
    """Each other code, after the OBV arm of the same learner."""
    done, first = set(finished), {arm.learner: arm for arm in reversed(code_arms)}
    pairs = ((first[arm.learner], arm) for arm in code_arms)
    return [(ours, arm) for ours, arm in pairs if ours != arm and {ours.name, arm.name} <= done]


def _learners_section(
    outcomes: Outcomes[NetworkRecord], settings: MidtargetSettings, code_arms: Sequence[CodeArm]
) -> Section:
    pairs = [pair for pair in _rivals(outcomes, code_arms) if pair[0].learner != OBV]
    judge = partial(compare, outcomes, margin=settings.margin, family=len(pairs))
    codes = {arm.name: arm.code for arm in code_arms}
    text = [
        "Classes are dealt to a code's rows afresh for each seed. In the settings, bnv is one-hot, and bpv"
        " and nov are one-hot in ±1. A linear classifier predicts the same class under any of these and OBV,"
        " so codes are swapped only where they shape the filters.",
    ]
    if settings.projection_codes:
        text.append(
            "The projection rule sees a code only through a random projection, under which all orthogonal"
            " codes are alike. So there, OBV against one-hot shows only what chance gives."
        )
    if any(arm.learner == HEADLESS for arm in code_arms):
        text.append(
            "Headless local is a rule that uses gradients within one block. It pulls groups of channels"
            " straight toward the code's entries, with all codes scaled to one norm."
        )
    if twins := [f"{arm.code} is {codes[arm.twin]} under {arm.learner}" for arm in code_arms if arm.twin]:
        text.append(
            f"Some arms are provably the same as others, and were not run: {'; '.join(twins)}. The obv rule"
            " centres and scales each column and drops repeats, which leaves such codes with the same"
            " columns."
        )
    return Section(
        title="Does the code matter to other rules?" if pairs else "Each code, block by block",
        text=text,
        claims=[
            judge(Side(ours.spoken, ours.name), Side(arm.spoken, arm.name), when=f"under {arm.learner}").claim
            for ours, arm in pairs
        ],
        tables=[depth_table(outcomes, list(codes))],
    )


def _degraded_section(
    outcomes: Outcomes[MidtargetRecord], settings: MidtargetSettings, code_arms: Sequence[CodeArm], rival: str
) -> Section:
    rivals = {rival: NO_LABELS} | {
        b.name: b.spoken for a, b in _rivals(outcomes, code_arms) if a.learner == OBV
    }
    judge = partial(compare, outcomes, margin=settings.margin, family=len(rivals) * len(DEGRADATIONS))
    images = len(right_under(next(iter(DEGRADATIONS)))(outcomes[OBV][0]))
    shown = list(dict.fromkeys([OBV, rival, *(arm.name for arm in code_arms)]))
    return Section(
        title="Does the code matter on degraded images?",
        text=[
            f"OBVs were first claimed to help on degraded characters. Here the same networks meet {images:,}"
            " test images, damaged in four ways. Each kind is judged by itself, since their effects can be"
            " opposite."
        ],
        claims=[
            judge(
                Side(OURS.name, OBV, right_under(kind)),
                Side(name, arm, right_under(kind)),
                when=f"under the strongest {kind}",
            ).claim
            for kind in DEGRADATIONS
            for arm, name in rivals.items()
        ],
        figures=[damage_figure(outcomes, [OBV, *rivals], DEGRADATIONS, settings.severities)],
        tables=[damage_table(outcomes, shown, list(DEGRADATIONS))],
    )
