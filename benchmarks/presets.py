"""Each preset on all of MNIST, Fashion-MNIST and CIFAR-10, from loading to the fused readout."""

from pathlib import Path

from benchmarks.fits import layerwise_fit
from benchmarks.side import SUMMARY, Run, kept_side, spread, summary, table

SEEDS = {"fast": 3, "balanced": 3, "best": 1}
DATA = ("cifar10", "mnist", "fashion-mnist")


def measure(work: Path) -> dict[str, list[Run]]:
    return {
        f"{preset}, {data}": [
            kept_side(work, layerwise_fit, data=data, preset=preset, seed=seed) for seed in range(seeds)
        ]
        for preset, seeds in SEEDS.items()
        for data in DATA
    }


def present(runs: dict[str, list[Run]]) -> str:
    def over_arithmetic(some: list[Run], rate: str) -> str:
        return spread([run["seconds"] * run[rate] / run["flops"] for run in some], ".1f")

    rows = [
        [
            name,
            *summary(some),
            f"{sum(run['flops'] for run in some) / sum(run['seconds'] for run in some) / 1e9:.0f}",
            over_arithmetic(some, "matmul_rate"),
            over_arithmetic(some, "product_rate"),
        ]
        for name, some in runs.items()
    ]
    everything = [run for some in runs.values() for run in some]
    matmul, fastest = (
        spread([run[key] / 1e9 for run in everything], ".0f") for key in ("matmul_rate", "product_rate")
    )
    columns = ["Preset and data", *SUMMARY, "GFLOP/s", "Over `matmul` time", "Over oneDNN time"]
    return table(columns, rows) + (
        "\nThe last two columns divide a fit's time by what its necessary arithmetic would take as one"
        f" float32 product: at the rate of `torch.matmul`, {matmul} GFLOP/s, and at that of oneDNN,"
        f" {fastest}.\n"
    )
