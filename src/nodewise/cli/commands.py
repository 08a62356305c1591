"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import json
import shlex
import sys
import time
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer

from nodewise.cli import terminal
from nodewise.cli.options import DataOptions, Device, RecipeOptions, parse_variations, with_shared_options
from nodewise.errors import InputError
from nodewise.recipes import ABLATED_RECIPE, DEFAULT_RECIPE, Recipe, recipe_names

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

_DEMO_SECONDS = 20
_CHANGE_COLUMNS = ["id", "before", "after"]

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else, on standard output.")]
Runs = Annotated[int | None, typer.Option(metavar="N", help="By default, one for each split and at least 5.")]
Report = Annotated[Path | None, typer.Option(metavar="REPORT.html", help="Write a report with plots.")]


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"nodewise {version('nodewise')}")
        raise typer.Exit


@app.callback()
def _program(
    context: typer.Context,
    _: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_print_version)] = False,
) -> None:
    """Give it a graph with some labels, and it labels the rest. Start with `nodewise demo`."""
    if terminal.SHARED_JOB and context.invoked_subcommand not in ("fit", "evaluate"):
        raise InputError(f"Only fit and evaluate run on several processes. Run {context.invoked_subcommand} by itself.")


@app.command()
def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to put the files.")] = Path("nodewise-demo"),
    device: Device = "auto",
) -> None:
    """Make a small pair of CSV files and fit them. It needs no network."""
    from nodewise import demo as example

    customers, payments = example.write(out)
    terminal.say(f"Generated {customers} and {payments}.")
    data = DataOptions(str(customers), edges=str(payments), label=example.LABEL)
    _fit(data, RecipeOptions(time=_DEMO_SECONDS, device=device), out / "result")
    program = (
        sys.argv[0] if Path(sys.argv[0]).name == "nodewise" and not Path(sys.argv[0]).is_absolute() else "nodewise"
    )
    options = "--label", example.LABEL, "--time", _DEMO_SECONDS, "--out", out / "result"
    command = [program, "fit", customers, "--edges", payments, *options]
    typer.echo(f"The input files are {customers} and {payments}. To do the same yourself:")
    typer.echo(f"  {shlex.join(map(str, command))}")


@app.command()
@with_shared_options
def fit(
    data: DataOptions,
    recipe: RecipeOptions,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the predictions and the model.")],
) -> None:
    """Train on the labelled nodes, and predict a class for every node."""
    _fit(data, recipe, out)


def _fit(data: DataOptions, recipe: RecipeOptions, out: Path) -> None:
    started = time.perf_counter()
    from nodewise import api, ranks
    from nodewise.io import destinations, output
    from nodewise.pipeline import resources

    destinations.check_folder(out)
    destinations.check_file(out / output.PREDICTIONS_FILE, destinations.TABLE_ENDINGS, data.files)
    arguments, dataset = recipe.arguments(), data.load()
    with (
        ranks.joined(terminal.SHARED_JOB) as team,
        output.resumable(out, tidies=team.leads) as checkpoints,
        api.keeping_best(arguments["recipe"]),
    ):
        with terminal.progress_bar() as progress:
            model = api.fit(
                dataset,
                split=data.shares,
                progress=progress,
                checkpoints=checkpoints,
                keep_checkpoints=True,
                overhead=time.perf_counter() - started + output.writing_seconds(dataset),
                **arguments,
            )
        with resources.using_threads(recipe.threads or resources.threads_of_rank()):
            model.save(out)
    if not team.leads:
        return
    if model.leaderboard:
        typer.echo(terminal.harmless(str(model.leaderboard)))
    if model.breakdown:
        typer.echo(terminal.harmless(model.breakdown.recalls))
    typer.echo(terminal.harmless(str(model.score or "Unscored: there are too few labels to test on.")))
    typer.echo(f"Wrote {dataset.graph.num_nodes:,} predictions to {out / output.PREDICTIONS_FILE}.")
    typer.echo(f"The report is {out / output.REPORT_FILE}.")


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(metavar="DIR", help="The folder that `fit` wrote.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .csv or .parquet file.")],
    nodes: Annotated[str | None, typer.Option(metavar="FILE", help="New nodes. Only these are written.")] = None,
    edges: Annotated[str | None, typer.Option(metavar="FILE", help="New edges.")] = None,
    features: Annotated[str | None, typer.Option(metavar="FILE", help="The new nodes' features file.")] = None,
    changes: Annotated[Path | None, typer.Option(metavar="FILE", help="List the predictions that change.")] = None,
    device: Device = "auto",
) -> None:
    """Predict with a saved model, for its own nodes or for new ones."""
    import pandas as pd

    from nodewise.io import destinations, output
    from nodewise.model import Model
    from nodewise.pipeline import export
    from nodewise.pipeline.table import FIRST_COLUMNS

    destinations.check_table(out, FIRST_COLUMNS, [nodes, edges, features])
    if changes and changes.resolve() == out.resolve():
        raise InputError("--changes and --out name the same file. Give them one each.")
    if changes:
        destinations.check_table(changes, _CHANGE_COLUMNS, [nodes, edges, features])
    loaded = Model.load(model).to(device)
    if not any((nodes, edges, features, changes)):
        loaded.write_predictions(out)
        typer.echo(f"Wrote {loaded.data.graph.num_nodes:,} predictions to {out}.")
        return
    table = loaded.predict(nodes, edges, features)
    changed = pd.DataFrame(table.attrs.pop("changed", []), columns=_CHANGE_COLUMNS)
    for target, rows in (changes, changed), (out, table):
        if target:
            output.write_file(target, partial(export.write_table, [rows]))
    typer.echo(f"Wrote {len(table):,} predictions to {out}.")


@app.command()
@with_shared_options
def evaluate(
    data: DataOptions,
    recipe: RecipeOptions,
    runs: Runs = None,
    as_json: Json = False,
) -> None:
    """Score a recipe over several seeds and splits, as papers do."""
    from nodewise import api, ranks

    arguments, dataset = recipe.arguments(), data.load()
    with ranks.joined(terminal.SHARED_JOB) as team, terminal.progress_bar() as progress:
        result = api.evaluate(dataset, runs=runs, split=data.shares, progress=progress, **arguments)
    if team.leads:
        _present(result, as_json)


@app.command()
@with_shared_options
def ablate(
    data: DataOptions,
    recipe: RecipeOptions,
    vary: Annotated[list[str] | None, typer.Option(metavar="KEY=A,B", help="Try these values. Repeatable.")] = None,
    runs: Runs = None,
    out: Report = None,
    as_json: Json = False,
) -> None:
    """Turn each of a recipe's tricks off in turn, or compare given values. If stopped, it resumes."""
    from nodewise import api

    _check_report(out, data)
    arguments, variations, dataset = recipe.arguments(ABLATED_RECIPE), parse_variations(vary or []), data.load()
    with terminal.progress_bar() as progress:
        result = api.ablate(dataset, vary=variations, runs=runs, split=data.shares, progress=progress, **arguments)
    _present(result, as_json, out)


@app.command()
@with_shared_options
def diagnose(
    data: DataOptions,
    labels: Annotated[str, typer.Option(metavar="train|all", help="Which labels to read, given a split.")] = "train",
    trial: Annotated[bool, typer.Option("--trial", help="Train with and without the graph, and compare.")] = False,
    sweep: Annotated[bool, typer.Option("--sweep", help="Alter the graph's smoothness, and retrain.")] = False,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="The seed of --split, --trial and --sweep.")] = 0,
    device: Device = "auto",
    out: Report = None,
    as_json: Json = False,
) -> None:
    """Measure whether the graph is likely to help."""
    from nodewise import findings

    _check_report(out, data)
    dataset = data.load()
    with terminal.progress_bar() as progress:
        result = findings.diagnose(
            dataset,
            labels=labels,
            trial=trial,
            sweep=sweep,
            split=data.shares,
            seed=seed,
            device=device,
            progress=progress,
        )
    _present(result, as_json, out)


@app.command()
@with_shared_options
def prepare(data: DataOptions, out: Annotated[Path, typer.Option(metavar="DIR", help="The store's folder.")]) -> None:
    """Convert the data, once, into a store on disk. Every command takes it as DATA, and maps it into memory."""
    if data.shares:
        raise InputError("A store keeps no random split. Give --split shares to the command that reads the store.")
    data.load(store=out)
    typer.echo(f"Wrote the store to {out}.")


def _check_report(out: Path | None, data: DataOptions) -> None:
    from nodewise.io import destinations

    if out:
        destinations.check_file(out, destinations.REPORT_ENDINGS, data.files)


def _present(result: Any, as_json: bool, out: Path | None = None) -> None:
    typer.echo(json.dumps(result.to_dict(), allow_nan=False) if as_json else terminal.harmless(str(result)))
    if out:
        result.save(out)
        terminal.say(f"Wrote the report to {out}.")


@app.command()
def recipes(name: Annotated[str | None, typer.Argument(help="Print this recipe as TOML.")] = None) -> None:
    """List the named recipes, or print one to edit."""
    if name:
        typer.echo(Recipe.load(name).to_toml(), nl=False)
        return
    names = recipe_names()
    width = max(map(len, names))
    typer.echo(f"{'Recipe':{width}}  Published  What it is")
    for recipe in sorted(map(Recipe.load, names), key=lambda each: bool(each.published)):
        default = " The default." * (recipe.name == DEFAULT_RECIPE)
        typer.echo(f"{recipe.name:{width}}  {recipe.published:>9}  {recipe.description}{default}")
