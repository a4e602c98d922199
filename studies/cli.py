"""The command line. It imports torch only once a command runs, so that help is instant."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from layerwise import __version__
from layerwise.base.text import inert
from studies.catalog import questions

app = typer.Typer(
    help="Train CNNs block by block without backprop, and probe where any network can be cut.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

DATA_HELP = (
    "sample, mnist, fashion-mnist, cifar10, cifar100, or a path to class folders, .npz, .npy, CSV, IDX or"
    " CIFAR files."
)
RULES_HELP = (
    "obv (default), random, patches, projection, local, forward-forward, cwcomp, softhebb, dfa or backprop."
)
Data = Annotated[str, Option(metavar="D", help=DATA_HELP)]
ImageSize = Annotated[str | None, Option(metavar="SIZE", help="Resize to SIDE or HEIGHTxWIDTH pixels.")]
Skip = Annotated[bool, Option("--skip-unreadable", help="Skip and count image files that cannot be read.")]
TrainSize = Annotated[int | None, Option(min=1, help="Images to fit on. Validation images come on top.")]
Config = Annotated[Path | None, Option(help="A TOML file of settings. `layerwise settings` prints them all.")]
Plugins = Annotated[
    list[Path] | None, Option("--plugin", help="A Python file of your rules, blocks, codes or studies.")
]
Wandb = Annotated[str | None, Option(metavar="online|offline|disabled", help="Log to Weights & Biases.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier run in the --out folder.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object on stdout, and all else on stderr.")]
Size = Annotated[str, Option(metavar="quick|full", help="Minutes, or hours, on 2 cores.")]
Weights = Annotated[str | None, Option(metavar="none|balanced", help="Weigh rare classes up.")]
Device = Annotated[str, Option(metavar="auto|cpu|cuda|mps", help="Where the heavy products run.")]
Memory = Annotated[str | None, Option(metavar="SIZE", help="A budget for each process, such as 2GiB.")]
Stored = Annotated[Path, Argument(metavar="DIR", help="A folder from `fit` or `probe`.")]
Cut = Annotated[str | None, Option(metavar="NAME", help="Stop at this cut, and use its own readout.")]
Model = Annotated[
    str | None, Option(help="For a `probe` folder whose model is Python code: that MODEL again.")
]
Refit = Annotated[
    bool | None,
    Option("--refit/--no-refit", help="Once validation images have chosen, solve again with them included."),
]
KeepFeatures = Annotated[
    bool | None,
    Option(
        "--keep-features/--no-keep-features",
        help="Store the images' features, for a quick `update`. [default: on a backbone, or up to 512 MiB]",
    ),
]
ChannelAxis = Annotated[
    str | None, Option(metavar="first|last", help="Of a cut whose axes cannot be told apart.")
]
SWITCHES = (
    "--refit",
    "--keep-features",
    "--overwrite",
    "--json",
    "--skip-unreadable",
    "--all",
    "--untrained",
    "--save-features",
    "--bfloat16",
)


def _names(text: str) -> tuple[str, ...]:
    return tuple(filter(None, (name.strip("[]' ") for name in text.split(","))))


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"layerwise {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


@app.command(epilog="Studies:\n\n" + "\n\n".join(f"{name}: {asks}" for name, asks in questions().items()))
def study(
    name: Annotated[str, Argument(help="One of the studies below, or one from --plugin.")],
    data: Data = "sample",
    out: Annotated[Path | None, Option(help="The report's folder. [default: reports/<study>-<data>]")] = None,
    seeds: Annotated[int | None, Option(min=1, help="How many seeds each arm gets.")] = None,
    size: Size = "quick",
    config: Config = None,
    wandb: Wandb = None,
    device: Device = "cpu",
    memory: Memory = None,
    overwrite: Overwrite = False,
    image_size: ImageSize = None,
    skip_unreadable: Skip = False,
    plugins: Plugins = None,
    rules: Annotated[
        str | None, Option(metavar="A,B", help="The rules to compare. The first is set against the rest.")
    ] = None,
    budget: Annotated[
        float | None, Option(metavar="SECONDS", help="In the rules study: the longest training time.")
    ] = None,
    margin: Annotated[
        float | None, Option(help="The smallest difference that matters, usually in points of accuracy.")
    ] = None,
) -> None:
    """Run a study and write its report."""
    from studies.commands import study
    from studies.commands.options import Machine, Output, Source

    source, output = Source(data, image_size, skip_unreadable), Output(out, overwrite, wandb)
    named = None if rules is None else _names(rules)
    flags = {"seeds": seeds, "margin": margin, "rules": named, "budget": budget}
    raise typer.Exit(
        study.run(name, source, output, size, flags, config, Machine(device, memory), plugins or [])
    )


@app.command()
def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="A folder with a results.json.")],
    paper: Annotated[
        bool, Option("--paper", help="Also write PDF figures and LaTeX tables, in DIR/paper.")
    ] = False,
) -> None:
    """Rebuild a report's pages from its results.json, with no training."""
    from studies.commands import report

    report.run(folder, paper)


@app.command()
def settings(
    name: Annotated[str, Argument(help="A study's name, fit or probe.")],
    size: Size = "quick",
    plugins: Plugins = None,
) -> None:
    """Print default settings as TOML, to edit and pass to --config."""
    from studies.commands import settings

    settings.run(name, size, plugins or [])


@app.command()
def codes(
    classes: Annotated[int, Option(metavar="K", help="How many classes.")],
    kind: Annotated[str, Option(help="obv, bnv, bpv, nov or random.")] = "obv",
    m: Annotated[int, Option(help="How often each entry repeats.")] = 1,
    seed: Annotated[int, Option(help="For random codes.")] = 0,
    plugins: Plugins = None,
) -> None:
    """Print a code book, one class a line."""
    from studies.commands import codes

    codes.run(kind, classes, m, seed, plugins or [])


@app.command()
def data(
    path: Annotated[str, Argument(help=DATA_HELP)],
    image_size: ImageSize = None,
    skip_unreadable: Skip = False,
) -> None:
    """Print the classes, counts, splits and size of a data set."""
    from studies.commands import data
    from studies.commands.options import Source

    data.run(Source(path, image_size, skip_unreadable))


@app.command()
def fit(
    out: Annotated[Path, Option(help="The model's folder.")],
    data: Data = "sample",
    rule: Annotated[str | None, Option(help=RULES_HELP)] = None,
    code: Annotated[str | None, Option(help="obv (default), bnv, bpv, nov or random.")] = None,
    preset: Annotated[str | None, Option(metavar="fast|balanced|best", help="[default: fast]")] = None,
    widths: Annotated[str | None, Option(metavar="48,96,192", help="Each block's filters.")] = None,
    readout: Annotated[
        str | None,
        Option(metavar="linear|rbf", help="The fused readout. [default: rbf; on a backbone, the better]"),
    ] = None,
    nodes: Annotated[int | None, Option(help="RBF nodes. [default: one an image, as memory allows]")] = None,
    precision: Annotated[
        str | None,
        Option(metavar="auto|float32|bfloat16|int8", help="While fitting. [default: auto with rbf]"),
    ] = None,
    train_size: TrainSize = None,
    seed: int = 0,
    class_weight: Weights = None,
    config: Config = None,
    image_size: ImageSize = None,
    skip_unreadable: Skip = False,
    plugins: Plugins = None,
    wandb: Wandb = None,
    overwrite: Overwrite = False,
    device: Device = "cpu",
    memory: Memory = None,
    json: Json = False,
    backbone: Annotated[
        str | None, Option(metavar="MODEL", help="A pretrained network to build on, named as for `probe`.")
    ] = None,
    cut: Annotated[
        str | None, Option(metavar="NAME", help="Where the backbone ends. [default: its last cut]")
    ] = None,
    channel_axis: ChannelAxis = None,
    refit: Refit = None,
    keep_features: KeepFeatures = None,
) -> None:
    """Train a network block by block, or on a pretrained one, and save it."""
    from studies.commands import fit
    from studies.commands.options import Machine, Output, Source, whole_numbers

    flags = {"rule": rule, "code": code, "preset": preset, "class_weight": class_weight}
    flags |= {"readout": readout, "precision": precision}
    source, output = (
        Source(data, image_size, skip_unreadable, train_size),
        Output(out, overwrite, wandb, json),
    )
    fit.run(
        source,
        output,
        Machine(device, memory),
        config,
        {**flags, "nodes": nodes, "widths": whole_numbers(widths, "--widths"), "refit": refit},
        seed,
        plugins or [],
        fit.Pretrained(backbone, cut, channel_axis),
        keep_features,
    )


@app.command()
def update(
    folder: Annotated[Path, Argument(metavar="DIR", help="A folder from `fit`. It is changed in place.")],
    data: Annotated[str, Option(metavar="D", help="All the images that it should now know, old and new.")],
    refit: Refit = None,
    keep_features: KeepFeatures = None,
    skip_unreadable: Skip = False,
    plugins: Plugins = None,
    device: Device = "cpu",
    memory: Memory = None,
    json: Json = False,
) -> None:
    """Bring a saved model up to date with added, removed and relabelled images and classes."""
    from studies.commands import update
    from studies.commands.options import Machine

    update.run(
        folder, data, skip_unreadable, refit, keep_features, Machine(device, memory), plugins or [], json
    )


@app.command()
def evaluate(
    folder: Stored,
    data: Annotated[str, Option(metavar="D", help=DATA_HELP)],
    cut: Cut = None,
    model: Model = None,
    plugins: Plugins = None,
    skip_unreadable: Skip = False,
    json: Json = False,
    include_seen: Annotated[
        bool, Option("--include-seen", help="Also score the images that it learned or chose from.")
    ] = False,
    out: Annotated[
        Path | None, Option(help="Write a page of its mistakes, and of doubtful labels, here.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Score a saved model on a data set's test images, leaving out any that it has seen."""
    from studies.commands import evaluate
    from studies.commands.saved import SavedModel

    evaluate.run(
        SavedModel(folder, cut, model, plugins or []),
        data,
        skip_unreadable,
        json,
        include_seen,
        out,
        overwrite,
    )


@app.command()
def predict(
    folder: Stored,
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Image files, or folders of them.")],
    cut: Cut = None,
    reject_below: Annotated[
        float, Option(min=0, max=1, help="Leave the label empty where the confidence is below this.")
    ] = 0,
    model: Model = None,
    plugins: Plugins = None,
    skip_unreadable: Skip = False,
) -> None:
    """Label images. Prints CSV: path,label,confidence."""
    from studies.commands import predict
    from studies.commands.saved import SavedModel

    predict.run(SavedModel(folder, cut, model, plugins or []), paths, reject_below, skip_unreadable)


@app.command()
def export(
    folder: Stored,
    out: Annotated[Path, Option(metavar="FILE.onnx|FILE.pt2", help="The file to write.")],
    cut: Cut = None,
    model: Model = None,
    plugins: Plugins = None,
) -> None:
    """Write a saved model as ONNX or .pt2, with its preprocessing and class names."""
    from studies.commands import export
    from studies.commands.saved import SavedModel

    export.run(SavedModel(folder, cut, model, plugins or []), out)


@app.command()
def probe(
    models: Annotated[
        list[str],
        Argument(
            metavar="MODEL [MODEL]",
            help="A `fit` folder, hf:ID, package.module:function or file.py:function. Two are compared.",
        ),
    ],
    data: Data = "sample",
    out: Annotated[
        Path | None, Option(help="The report's folder. [default: reports/probe-<model>-<data>]")
    ] = None,
    cuts: Annotated[
        str | None, Option(metavar="A,B", help="[default: the ends of stages and blocks]")
    ] = None,
    train_size: TrainSize = None,
    validation_size: Annotated[
        int | None, Option(min=1, help="Images to choose penalties and the cut on.")
    ] = None,
    test_size: Annotated[int | None, Option(min=1, help="Score on at most this many test images.")] = None,
    list_cuts: Annotated[
        bool, Option("--list", help="Only show each cut's shape, parameters and FLOPs.")
    ] = False,
    all_cuts: Annotated[bool, Option("--all", help="Take every module's output as a cut.")] = False,
    classifier: Annotated[str | None, Option(metavar="ridge|knn|logistic", help="[default: ridge]")] = None,
    pooling: Annotated[str | None, Option(metavar="grid|mean|cls", help="[default: grid]")] = None,
    features: Annotated[int | None, Option(min=1, help="Give every cut this many features.")] = None,
    untrained: Annotated[
        bool, Option("--untrained", help="Also probe the model with random weights.")
    ] = False,
    save_features: Annotated[bool, Option("--save-features", help="Also write features.npz.")] = False,
    class_weight: Weights = None,
    seed: int = 0,
    config: Config = None,
    image_size: ImageSize = None,
    skip_unreadable: Skip = False,
    wandb: Wandb = None,
    overwrite: Overwrite = False,
    device: Device = "cpu",
    memory: Memory = None,
    json: Json = False,
    seeds: Annotated[
        int, Option(min=1, max=100, help="Draws of training images, so that intervals cover them too.")
    ] = 1,
    bfloat16: Annotated[
        bool, Option("--bfloat16", help="Run the model in bfloat16: faster where the processor has it.")
    ] = False,
    plugins: Plugins = None,
    channel_axis: ChannelAxis = None,
) -> None:
    """Find where a network can be cut, and what that saves and costs."""
    from studies.commands import probe
    from studies.commands.options import Machine, Output, Source

    source = Source(data, image_size, skip_unreadable, train_size, validation_size, test_size)
    request = probe.Request(
        tuple(models), _names(cuts or ""), all_cuts, untrained, save_features, seed, seeds
    )
    flags = {"classifier": classifier, "pooling": pooling, "features": features, "class_weight": class_weight}
    flags |= {"bfloat16": bfloat16 or None, "channel_axis": channel_axis}
    if list_cuts:
        probe.list_cuts(request, source, json, plugins or [])
    else:
        probe.run(
            request,
            source,
            Output(out, overwrite, wandb, json),
            Machine(device, memory),
            config,
            flags,
            plugins or [],
        )


def _as_typed(words: list[str]) -> Iterator[str]:
    """A wandb sweep writes its parameters as `--train_size=100` and `--overwrite=True`."""
    for index, word in enumerate(words):
        if word == "--":
            yield from words[index:]
            return
        name, is_set, value = word.partition("=")
        if not word.startswith("--"):
            yield word
        elif (name := name.replace("_", "-")) not in SWITCHES or value not in ("True", "False"):
            yield name + is_set + value
        elif value == "True":
            yield name
        elif name in ("--refit", "--keep-features"):  # Left out, these could still be on.
            yield name.replace("--", "--no-")


def main() -> None:
    try:
        app(list(_as_typed(sys.argv[1:])), prog_name="layerwise")
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        _fail(
            f"{error.strerror or error}{where}. Finished work is kept: mend this and run the same command"
            " again."
        )
    except ValueError as error:
        from layerwise.base.errors import UserError

        if not isinstance(error, UserError):
            raise
        _fail(str(error))


def _fail(message: str) -> None:
    typer.echo(inert(f"Error: {message}", keep="\n"), err=True)
    sys.exit(2)
