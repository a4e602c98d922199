"""Recompute the numbers in each report's answer, without any of Layerwise's code.

    python reports/recompute.py reports/published/*/

Accuracies come from `trials.csv`. Intervals come from the right answers that `results.json` stores for each
test image, which must agree with those accuracies. It needs NumPy and SciPy, and exits with 1 on a mismatch.
"""

import base64
import csv
import json
import re
import sys
from pathlib import Path

import numpy as np
from scipy import stats

# A figure has a decimal point or a percent sign. Digits within a name, and an interval's level, are none.
NUMBER = re.compile(r"(?<![\w.-])([+−]?\d+(?:\.\d+)?)(?![\d.]*% interval|\w|\.\w)(%?)")


class Run:
    def __init__(self, folder):
        stored = json.loads((folder / "results.json").read_text("utf-8"))
        self.study, self.settings, self.answer = (
            stored["study"],
            stored["settings"],
            stored["findings"]["answer"],
        )
        # A truncation answer that names an exception leaves its saving to the paragraph below.
        self.answer += "".join(re.findall(r" saves \d+% [^.]*", stored["findings"].get("terms") or ""))
        self.records, self.rows = {}, {}
        with (folder / "trials.csv").open(encoding="utf-8", newline="") as file:
            for trial, row in zip(stored["trials"], csv.DictReader(file), strict=True):
                if row["status"] == "done":
                    self.records.setdefault(trial["arm"], {})[trial["seed"]] = trial["record"]
                    self.rows.setdefault(trial["arm"], {})[trial["seed"]] = row

    def mean(self, arm, column, beside=None):
        """Over the arm's seeds, or those that it shares with another."""
        rows = self.rows[arm]
        return np.mean([float(rows[seed][column]) for seed in rows if seed in self.rows[beside or arm]])

    def cuts(self, arm):
        return [cut["name"] for cut in next(iter(self.records[arm].values()))["cuts"]]

    def right(self, arm, seed, place):
        """Which test images were right. `place` is the start of a column's name, such as "block2."."""
        record = self.records[arm][seed]
        parts = {f"{cut['name']}.": cut for cut in record.get("cuts", ())}
        for group in ("kept", "linear"):
            parts |= {f"{group}.{name}.": each for name, each in record.get(group, {}).items()}
        right = bits((parts[place] if place else record)["correct"])
        if abs(right.mean() - float(self.rows[arm][seed][f"{place}test_accuracy"])) > 1e-6:
            raise ValueError(f"trials.csv and the stored answers differ for {arm}, seed {seed}")
        return right

    def versus(self, first, second):
        """Both accuracies, their difference, and its interval. Each side is an arm and a place."""
        (a, at_a), (b, at_b) = first, second
        seeds = [seed for seed in self.rows[a] if seed in self.rows[b]]
        table = np.array([self.right(a, seed, at_a) - self.right(b, seed, at_b) for seed in seeds])
        levels = 100 * self.mean(a, f"{at_a}test_accuracy", b), 100 * self.mean(b, f"{at_b}test_accuracy", a)
        return [*levels, *paired(table)]


def bits(packed):
    count, text = packed.split(":")
    return np.unpackbits(np.frombuffer(base64.b64decode(text), np.uint8))[: int(count)].astype(float)


def paired(table):
    """The mean of differences (seeds, images) in points, and its 95% interval as the manual defines it."""
    (s, n), mean = table.shape, table.mean()
    if s == 1:
        reach = stats.t.ppf(0.975, n - 1) * stats.sem(table[0])
    else:
        by_seed, by_image = n * ((table.mean(1) - mean) ** 2).sum(), s * ((table.mean(0) - mean) ** 2).sum()
        rest = (((table - mean) ** 2).sum() - by_seed - by_image) / ((s - 1) * (n - 1))
        seeds = by_seed / (s - 1)
        variance = seeds + max(by_image / (n - 1) - rest, 0)
        freedom = (s - 1) * (variance / seeds) ** 2 if seeds > 1e-12 else n - 1
        reach = stats.t.ppf(0.975, freedom) * np.sqrt(max(variance, rest) / (s * n))
    reach = max(reach, 1 - 0.05 ** (1 / n))
    return [100 * mean, 100 * max(mean - reach, -1), 100 * min(mean + reach, 1)]


# Each of these gives the figures that the answer must state, and those that it may.


def truncation(run):
    rule = run.settings["rules"][0]
    names = run.cuts(rule)
    middle = names[(len(names) - 1) // 2]
    cut = f"kept.{middle}." if run.settings.get("fused_cuts") else f"{middle}."
    saved = 100 - 100 * run.mean(rule, f"{middle}.flops") / run.mean(rule, f"{names[-1]}.flops")
    record, in_all = next(iter(run.records[rule].values())), []
    if classifiers := record.get("classifier_flops"):
        totals = [cut["flops"] + more for cut, more in zip(record["cuts"], classifiers, strict=True)]
        in_all.append(100 - 100 * totals[names.index(middle)] / totals[-1])
    before, after, *lost = run.versus((rule, ""), (rule, cut))
    # A clear loss is given as a cost, and anything else as a change.
    sign = 1 if " in the middle costs " in run.answer else -1
    needed = [before, after, *(sign * points for points in lost), saved]
    if " by less than " in run.answer:
        needed.append(run.settings["margin"])
    if " But it " not in run.answer:
        return needed, in_all
    checks = [((other, ""), (other, cut)) for other in run.settings["rules"][1:] if other in run.rows]
    if "whole" in record.get("linear", {}):
        checks.append(((rule, "linear.whole."), (rule, "linear.cut.")))
    return needed, [*in_all, *(level for check in checks for level in run.versus(*check)[:2])]


def obv_midtargets(run):
    unlabelled = [rule for rule in ("patches", "random") if rule in run.rows]
    rival = max(unlabelled, key=lambda rule: run.mean(rule, "validation_accuracy"))
    codes = [
        100 * run.mean(arm, "test_accuracy", "obv") for arm in run.rows if arm.endswith("as obv's target")
    ]
    return [*run.versus(("obv", ""), (rival, "")), *codes], [
        100 * run.mean("shuffled targets", "test_accuracy", "obv")
    ]


def granularity(run):
    def last(arm, column):
        return run.mean(arm, f"{run.cuts(arm)[-1]}.{column}")

    matched = [*(arm for arm in run.rows if arm.endswith("at equal FLOPs")), "equal width"]
    fused = max(
        (arm for arm in matched if run.cuts(arm)[1:]), key=lambda arm: run.mean(arm, "validation_accuracy")
    )
    single = max(matched, key=lambda arm: last(arm, "validation_accuracy"))
    wide = max(
        (arm for arm in run.rows if arm.endswith("widened")), key=lambda arm: last(arm, "validation_accuracy")
    )
    costs = [last(wide, "flops") / last("equal width", "flops"), last(fused, "flops") / last(single, "flops")]
    return run.versus((fused, ""), (single, f"{run.cuts(single)[-1]}.")), costs


def sensitivity(run):
    rows = [row for arm, seeds in run.rows.items() if "," not in arm for row in seeds.values()]
    accuracy = np.array([100 * float(row["test_accuracy"]) for row in rows])
    terms, groups = {}, {}
    for column in (column for column in rows[0] if column.startswith("factors.")):
        values = np.array([row[column] for row in rows])
        if column.removeprefix("factors.") in ("number of kernels", "penalty", "amount of data"):
            values = np.log(values.astype(float))
            groups[column] = np.array_split(np.argsort(values, kind="stable"), 4)
        else:
            groups[column] = [values == level for level in set(values)]
        by_level = len(set(values)) <= 5 or values.dtype.kind != "f"
        terms[column] = (
            values[:, None] == np.unique(values) if by_level else np.vander(stats.zscore(values), 4)
        )

    def left(kept, without=None):
        design = np.hstack([term for name, term in terms.items() if name != without]).astype(float)[kept]
        misses = accuracy[kept] - design @ np.linalg.pinv(design, 1e-10) @ accuracy[kept]
        return (
            100 * misses @ misses / (len(misses) - np.linalg.matrix_rank(design)) / accuracy[kept].var(ddof=1)
        )

    n = len(rows)
    shares = {name: left(np.arange(n), name) - left(np.arange(n)) for name in terms if "dummy" not in name}
    first, second, *_ = sorted(shares, key=shares.get, reverse=True)
    jackknife = np.array([left(kept, first) - left(kept) for kept in ~np.eye(n, dtype=bool)])
    reach = stats.t.ppf(0.975, n - 1) * np.sqrt((n - 1) * jackknife.var())
    means = [accuracy[some].mean() for some in groups[first]]
    levels = [float(row[first]) for row in rows if first == "factors.penalty"]
    share = shares[first]
    return [min(means), max(means), share, share - reach, share + reach, shares[second]], levels


def loss_spikes(run):
    ratio, window = run.settings["spike_ratio"], run.settings["spike_window"]

    def count(losses):
        def is_spike(at):
            calm = max(np.median(losses[at - window : at]), np.median(losses[at + 1 : at + window + 1]))
            return losses[at - 1] < losses[at] >= losses[at + 1] and losses[at] > ratio * calm

        return sum(map(is_spike, range(window, len(losses) - window)))

    def relief(arm):
        seeds = [seed for seed in run.rows["baseline"] if seed in run.rows[arm]]
        a, b = (
            np.array([count(run.records[each][s]["losses"]) for s in seeds]) for each in ("baseline", arm)
        )
        scale = 100 / run.mean("baseline", "evaluations")
        family = 4 + bool(run.settings.get("no_batch_norm_arm"))
        variance = max((a - b).var(ddof=1), (a + b).mean(), 1 / len(a))
        reach = stats.t.ppf(1 - 0.025 / family, len(a) - 1) * np.sqrt(variance / len(a))
        removed = (a - b).mean()
        rates = [scale * each for each in (a.mean(), b.mean(), removed, removed - reach, removed + reach)]
        return [
            *rates,
            100 * run.mean("baseline", "test_accuracy", arm),
            100 * run.mean(arm, "test_accuracy", "baseline"),
        ]

    remedies = {
        "afresh": "fresh BatchNorm statistics",
        "lowering": "lower learning rate",
        "enlarging": "larger batches",
        "dropping": "no tiny last batch",
        "removing": "no BatchNorm",
    }
    if named := [arm for word, arm in remedies.items() if word in run.answer]:
        return relief(named[0]), relief("no BatchNorm") if "no BatchNorm" in run.rows else []
    return [], [run.mean("baseline", "spike_rate"), 100 * run.mean("baseline", "test_accuracy")]


def lenet5(run):
    def warped(record):
        return np.mean([bits(each) for levels in record["damaged"].values() for each in levels[1:]], 0)

    arms = "LeNet-5", "fully connected"
    seeds = [seed for seed in run.rows[arms[0]] if seed in run.rows[arms[1]]]
    a, b = (np.array([warped(run.records[arm][seed]) for seed in seeds]) for arm in arms)
    return [100 * a.mean(), 100 * b.mean(), *paired(a - b), *run.versus((arms[0], ""), (arms[1], ""))[:2]], []


def rules(run):
    longest = f" {run.settings['budget'] * max(run.settings['shares']):g} s"
    subject, *others = (arm for arm in run.rows if arm.endswith(longest) and "tuning" not in arm)
    rival = max(others, key=lambda arm: run.mean(arm, "validation_accuracy"))
    return run.versus((subject, ""), (rival, "")), [float(longest[:-2])]


def probe(run):
    model = next(iter(run.rows))
    *earlier, last = run.cuts(model)[1:]

    def best(cuts):
        return max(cuts, key=lambda cut: run.mean(model, f"{cut}.validation_accuracy"))

    def cost(cut):
        return run.mean(model, f"{cut}.flops") / run.mean(model, f"{last}.flops")

    chosen = next(iter(run.rows[model].values()))["recommended"]
    cut = best(earlier) if chosen == last else chosen
    others = [100 - 100 * cost(cut)]
    if cheap := [cut for cut in earlier if cost(cut) <= 0.5]:
        others.append(100 * run.mean(model, f"{best(cheap)}.test_accuracy"))
    return run.versus((model, f"{cut}."), (model, f"{last}.")), others


STUDIES = (truncation, obv_midtargets, granularity, sensitivity, loss_spikes, lenet5, rules, probe)


def mismatches(folder):
    """What the answer should state and does not, and the figures in it that were not recomputed."""
    run = Run(Path(folder))
    needed, allowed = {study.__name__.replace("_", "-"): study for study in STUDIES}[run.study](run)
    stated = NUMBER.findall(run.answer)

    def agree(value, text):
        return abs(value - float(text.replace("−", "-"))) <= 0.501 / 10 ** len(text.partition(".")[2])

    missing = [f"lacks {value:.2f}" for value in needed if not any(agree(value, text) for text, _ in stated)]
    places = [[n for n, (text, _) in enumerate(stated) if agree(value, text)] for value in needed[:2]]
    if places and not missing and places[0][0] > places[1][-1]:
        missing.append("has its two sides the wrong way round")
    figures = [text for text, percent in stated if percent or "." in text]
    return missing + [
        f"states {text}" for text in figures if not any(agree(v, text) for v in needed + allowed)
    ]


if __name__ == "__main__":
    found = {folder: mismatches(folder) for folder in sys.argv[1:]}
    for folder, faults in found.items():
        print(f"{folder}: {'; '.join(faults) or 'agrees'}")
    sys.exit(any(found.values()))
