"""A rule, a code and a study of your own.

layerwise fit --plugin examples/own_ideas.py --rule pca --out pca-model
layerwise study obv-midtargets --plugin examples/own_ideas.py
layerwise study pca-against-obv --plugin examples/own_ideas.py
"""

import torch

import layerwise
from studies.analysis.comparisons import Side, compare
from studies.report.charts import BANDS, depth_chart
from studies.runs.findings import Figure, Findings
from studies.study import Study, StudySettings, Trial, register_study


@layerwise.register_rule("pca", uses_labels=False)
def principal_components(spec, lesson):
    space = layerwise.PatchSpace.of(spec, lesson)
    leading_first = space.whitener().T.flip(0)
    return space.block(leading_first[torch.arange(spec.width) % len(leading_first)])


@layerwise.register_code("thermometer")
def thermometer(k, m, seed):
    return 2 * torch.ones(k, k).tril() - 1


@register_study
class PcaAgainstObv(Study):
    """Do OBV targets give better filters than principal components?"""

    name = "pca-against-obv"
    quick = StudySettings()
    full = StudySettings(seeds=8, train_size=20000, test_size=10000)

    def trials(self):
        for seed in self.seeds:
            for rule in ("obv", "pca"):
                yield Trial(rule, seed, (layerwise.Plan(rule=rule, widths=(16, 32)),))

    def findings(self, outcomes):
        sides = Side("OBV targets", "obv"), Side("principal components", "pca")
        found = compare(outcomes, *sides, self.settings.margin)
        return Findings(
            answer=found.claim.finding,
            claims=[found.claim],
            figure=Figure(name="depth", caption=BANDS, panels=[depth_chart(outcomes, ["obv", "pca"])]),
        )
