"""The command line. Each command is a call of `api`, which is imported only when one runs."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import App, CycloptsError, Parameter

import trialbridge as tb

app = App(
    name="trialbridge",
    help="Carry trials' effects to a target population, and predict each patient's outcome.",
    version=tb.__version__,
    help_format="plaintext",
    help_formatter="plain",
    default_parameter=Parameter(negative=()),
    result_action="return_none",
    suppress_keyboard_interrupt=False,
)

Folder = Annotated[Path, Parameter(["--output", "-o"], help="The folder to write to.")]
MaybeFolder = Annotated[Path | None, Parameter(["--output", "-o"], help="The folder to write to.")]
MaybeFile = Annotated[Path | None, Parameter(["--output", "-o"], help="The file to write.")]
Jobs = Annotated[int | None, Parameter(help="How many cores to use. The default is all.")]
Scheduler = Annotated[str | None, Parameter(help="The address of a Dask scheduler.")]
MinCell = Annotated[int | None, Parameter(help="The smallest count that may leave the site.")]
Names = Annotated[list[str] | None, Parameter(consume_multiple=True)]
DryRun = Annotated[bool, Parameter(help="Show and record what needs approval, but export nothing.")]


def _say(text: object, *, error: bool = False) -> None:
    from trialbridge.core.text import printable

    print(printable(str(text)), file=sys.stderr if error else sys.stdout, flush=True)


def _print_file(text: str) -> None:
    """What is redirected or piped is a file's contents: UTF-8, whatever the console's code page."""
    stream = sys.stdout
    if stream.isatty() or not isinstance(stream, io.TextIOWrapper):
        _say(text.removeprefix("\ufeff").rstrip("\n"))
        return
    stream.flush()
    # Excel needs the byte-order mark at a file's start; anywhere else it would be read as data.
    starts_file = stream.seekable() and not stream.buffer.tell()
    stream.buffer.write((text if starts_file else text.removeprefix("\ufeff")).encode())
    stream.buffer.flush()


def _announce(result: object, folder: Path) -> None:
    _say(f"{result}\n\nReport: {folder / 'report.html'}")


def _show_first(dry_run: bool, to_approve: Sequence[str]) -> bool:
    from trialbridge.api.sites import for_approval

    _say(for_approval(to_approve))
    return not dry_run


@app.command(sort_key=1)
def demo(name: str | None = None, /, *, output: MaybeFolder = None, jobs: Jobs = None) -> None:
    """Write an example's plan and data, and run it.

    Args:
        name: periodontal (real), schizophrenia, arthritis, dossier or oncology (all synthetic). The
            default is periodontal and then arthritis, each in a folder of its own.
    """
    from trialbridge.simulation.examples import second_plans

    for each in [name] if name else ["periodontal", "arthritis"]:
        folder = output if name and output else (output or Path("trialbridge-demo")) / each
        plans = {tb.example(each, folder): folder}
        plans |= {folder / other: folder / Path(other).stem for other in second_plans(each)}
        for plan, results in plans.items():
            _say(f"Running {plan}\n")
            _announce(tb.run(plan, results, jobs=jobs), results)


@app.command(sort_key=2)
def init(file: Path, /, *more: Path, output: MaybeFile = None) -> None:
    """Draft a commented plan from data files, and print it or write it."""
    from trialbridge.api.commands import init

    draft = init([file, *more], output)
    if output:
        _say(f"Wrote {output}")
    else:
        _print_file(draft)


@app.command(sort_key=3)
def check(plan: Path, /) -> None:
    """List every problem in a plan's data, and the overlap. It shows no treatment effect."""
    _say(tb.check(plan))


@app.command(sort_key=4)
def run(
    plan: Path, /, *, output: MaybeFolder = None, jobs: Jobs = None, scheduler: Scheduler = None
) -> None:
    """Run a plan and write its report, by default into 'results' beside the plan."""
    output = output or plan.parent / "results"
    _announce(tb.run(plan, output, jobs=jobs, scheduler=scheduler), output)


@app.command(sort_key=5)
def predict(
    model: Path,
    patients: Path,
    /,
    *,
    output: MaybeFile = None,
    reference: str | None = None,
    horizon: float | None = None,
) -> None:
    """Predict each patient's outcome under every treatment, as CSV.

    Args:
        reference: The treatment that effects are against. The default is the control.
        horizon: For a time to an event, when to give the risk by. The default is the model's.
    """
    from trialbridge.api.commands import predict

    parts, notes = predict(model, patients, output, horizon, reference)
    if output:
        _say(f"Wrote {output}")
    else:
        for part in parts:
            _print_file(part)
    for note in notes:
        _say(note, error=True)


@app.command(sort_key=6)
def summarize(
    plan: Path,
    /,
    *,
    output: Folder,
    min_cell: MinCell = None,
    dry_run: DryRun = False,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """At a site: write one summary for each study that the plan has there."""
    approve = partial(_show_first, dry_run)
    export = tb.summarize(
        plan, output, min_cell=min_cell, approve=approve, jobs=jobs, scheduler=scheduler
    )
    _say(export.written)


@app.command(sort_key=7)
def pool(plan: Path, file: Path, /, *more: Path, output: Folder) -> None:
    """Anywhere: pool the sites' summaries and scores, given as files or folders."""
    _announce(tb.pool(plan, [file, *more], output), output)


@app.command(sort_key=8)
def validate(
    first: Path,
    second: Path,
    /,
    *more: Path,
    output: Folder,
    registries: Names = None,
    min_cell: MinCell = None,
    dry_run: DryRun = False,
) -> None:
    """Check a model on new patients, and write its report or, at a site, only scores.

    validate MODEL FILE... writes the report. The files are tables, or a plan, or sites' scores.
    validate PLAN MODEL... writes a site's scores to hand over. The models are files or folders.

    Args:
        first: The model, a JSON file; or at a site, the plan.
        second: A table, a plan or a site's scores; or at a site, the model.
        more: Further ones.
        registries: After a model: the new studies in which treatment was not randomised.
    """
    if _at_a_site(first, dry_run):
        if registries:
            raise tb.InputError("At a site, list the registries in the plan.")
        approve = partial(_show_first, dry_run)
        _say(
            tb.validate(first, [second, *more], output, min_cell=min_cell, approve=approve).written
        )
        return
    from trialbridge.api.updating import report_validation

    given = {"registries": registries, "min_cell": min_cell}
    _announce(report_validation(first, [second, *more], output, **given), output)


@app.command(sort_key=9)
def recalibrate(
    first: Path,
    second: Path,
    /,
    *more: Path,
    output: Folder,
    slope: Annotated[bool | None, Parameter(negative="--no-slope")] = None,
    min_cell: MinCell = None,
    dry_run: DryRun = False,
) -> None:
    """Fit a model's baseline to new patients, and write the new model.

    recalibrate MODEL FILE... writes it with its calculator. The files are tables, or a plan.
    recalibrate PLAN MODEL writes it at a site, to hand over.

    Args:
        first: The model, a JSON file; or at a site, the plan.
        second: A table or a plan; or at a site, the model.
        more: Further tables.
        slope: Whether to update the calibration slope too. By default, if the rows can bear it.
    """
    if _at_a_site(first, dry_run):
        if more:
            raise tb.InputError("After a plan, recalibrate takes one model.")
        approve = partial(_show_first, dry_run)
        _say(
            tb.recalibrate(
                first, second, output, slope=slope, min_cell=min_cell, approve=approve
            ).written
        )
        return
    from trialbridge.api.updating import save_recalibration

    model, remarks = save_recalibration(first, [second, *more], output, slope, min_cell=min_cell)
    _say("\n".join([*remarks, str(model), "", f"Model: {output / 'model.json'}"]))


def _at_a_site(first: Path, dry_run: bool) -> bool:
    """Whether the first file is a plan, and not a model."""
    is_model = first.suffix.lower() == ".json"
    if is_model and dry_run:
        raise tb.InputError("--dry-run is for a site's export, whose plan comes before the model.")
    return not is_model


@app.command(sort_key=10)
def simulate(
    study: str,
    /,
    *,
    output: Folder,
    replicates: int | None = None,
    methods: Names = None,
    seed: int = 0,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Run, resume or extend a simulation study.

    Args:
        study: paper, stress or prediction.
        replicates: How many data sets to draw for each scenario.
        methods: The methods to run. The default is all of the study's.
        seed: Where the random numbers start.
    """
    methods = methods and [name for given in methods for name in given.split(",")]
    tb.simulate(
        study,
        output,
        replicates=replicates,
        methods=methods,
        seed=seed,
        jobs=jobs,
        scheduler=scheduler,
    )
    _say(f"Tables and figures: {output}")


def main(arguments: list[str] | None = None) -> int:
    """Exit status 2 means bad input."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # A cp1252 console has no τ.
    try:
        app(arguments, print_error=False, exit_on_error=False)
    except (CycloptsError, tb.InputError) as error:
        _say(f"Error: {error}", error=True)
        return 2
    except KeyboardInterrupt:
        _say("Interrupted. Earlier results are as they were.", error=True)
        return 130
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:  # Such as a full disk behind `> out.csv`.
        _say(f"Error: {error}", error=True)
        return 2
    return 0


def program() -> int:
    """`main` as a whole process. What imports make lasts as long as it does, and searching that
    for garbage, again and again and then at exit, would take a third of a short run."""
    imported = 0

    def spare_imports(phase: str, _: object) -> None:
        nonlocal imported
        if phase == "start" and imported != len(sys.modules):
            imported = len(sys.modules)
            gc.freeze()

    gc.set_threshold(10_000)
    gc.callbacks.append(spare_imports)
    status = main()
    gc.freeze()
    return status
