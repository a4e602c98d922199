"""From an interval and a margin to a verdict, and to words that claim no more than it does."""

from studies.runs.findings import Claim, Estimate, Verdict, number


def verdict(estimate: Estimate, margin: float) -> Verdict:
    """Where the interval of `estimate` lies: above `margin`, below minus it, between them, or across."""
    if estimate.low is None or estimate.high is None:
        return "inconclusive"
    if estimate.low > margin:
        return "supported"
    if estimate.high < -margin:
        return "contradicted"
    return "equivalent" if -margin <= estimate.low and estimate.high <= margin else "inconclusive"


def claim(
    statement: str, contrast: str, estimate: Estimate, margin: float, unit: str = "points", digits: int = 1
) -> Claim:
    """Judge a `statement` which says that `estimate` is above `margin`.

    `contrast` says in words what was subtracted from what. The page shows it in `unit`, to `digits` places.
    """
    return Claim(
        statement=statement,
        contrast=contrast,
        unit=unit,
        margin=margin,
        estimate=estimate,
        verdict=verdict(estimate, margin),
        digits=digits,
    )


def finding(
    statement: str,
    contrast: str,
    estimate: Estimate,
    margin: float,
    *,
    above: str,
    below: str,
    unclear: str,
    figures: str,
    unit: str = "points",
    digits: int = 1,
) -> Claim:
    """As `claim`, with words for an interval that is `above` zero, `below` it, or `unclear`.

    The `figures` follow whichever applies. None of the four ends in a full stop.
    """
    made = claim(statement, contrast, estimate, margin, unit, digits)
    if estimate.side:
        doubts = {
            "equivalent": ", by less than the margin",
            "inconclusive": ", perhaps by less than the margin",
        }
        words = (above if estimate.side > 0 else below) + doubts.get(made.verdict, "")
    else:
        words = unclear + ", and any effect is within the margin" * (made.verdict == "equivalent")
    return made.model_copy(update={"finding": f"{words}: {figures}."})


def verdict_words(made: Claim, supported: str, contradicted: str, equivalent: str, inconclusive: str) -> str:
    """Whichever of the four sentences suits the verdict of the claim `made`.

    `inconclusive` leaves the claim open, so it does not suit an interval that lies wholly below the margin.
    """
    if (
        made.verdict == "inconclusive"
        and made.estimate.high is not None
        and made.estimate.high <= made.margin
    ):
        return f"This run speaks against the claim that {mid_sentence(made.statement)}"
    words = {"supported": supported, "contradicted": contradicted, "equivalent": equivalent}
    return words.get(made.verdict, inconclusive)


def mid_sentence(text: str) -> str:
    """Without its capital, unless it starts with a name."""
    return text if text.startswith(("OBV", "Gauss", "LeNet", "MAP", "MSE")) else text[:1].lower() + text[1:]


def gap(estimate: Estimate) -> str:
    """For "A scores … B": how far above or below, with its interval. `estimate` is A minus B, in points."""
    side, size = ("above", estimate) if estimate.value >= 0 else ("below", -estimate)
    return f"{number(size.value)} points ({size.interval()}) {side}"
