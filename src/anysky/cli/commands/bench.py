"""`anysky bench`: run one task on several candidates, and compare them."""

from typing import Any

import click
from msgspec.structs import replace

from anysky.api import phrases
from anysky.api.benches import CandidateInfo
from anysky.api.plans import dollars
from anysky.cli import options
from anysky.cli.display import output
from anysky.cli.display.progress import Progress
from anysky.cli.task_options import task_from_command_line, task_options
from anysky.client.calls import benches, job_following, managed
from anysky.spec.task import TaskSpec

_name_argument = click.argument("name")


@click.group()
def bench() -> None:
    """Run one task on several kinds of machine, and compare time and cost."""


@bench.command()
@click.argument("entry", nargs=-1, type=click.Path())
@click.option("-b", "--benchmark", required=True, metavar="NAME", help="What to call the benchmark.")
@task_options
@options.stacked(options.yes_option, options.config_option)
def launch(entry: tuple[str, ...], benchmark: str, config_flags: tuple[str, ...], **flags: Any) -> None:
    """Start a task on each of its `resources.candidates`, or on each of --gpus A,B or --instance-type A,B."""
    trial = benches.Bench(_with_candidates(entry, flags), config_flags)
    firsts = [(plan.tasks[0].alternatives[0], plan.tasks[0].offers[0]) for plan in trial.plans]
    rows = [
        [number, asked, offer.infra, offer.instance_type or "-", dollars(offer.hourly_cost)]
        for number, (asked, offer) in enumerate(firsts)
    ]
    output.print_table(["CANDIDATE", "RESOURCES", "INFRA", "INSTANCE", "COST/H"], rows, err=True)
    for text in trial.notes:
        output.note(text)
    if most := sum(trial.ceilings):
        output.note(f"Together they may cost up to {dollars(most)} an hour. --max-duration limits each.")
    output.confirm(
        f"Launch benchmark {benchmark} on {phrases.counted(len(rows), 'candidate')}?", flags["yes"]
    )
    with Progress() as uploading:
        job_id = trial.launch(benchmark, uploading.step)
    output.success(f"Benchmark {benchmark} is managed job {job_id}")
    output.next_steps(
        [
            (f"anysky bench show {benchmark}", "compare the candidates"),
            (f"anysky jobs logs {job_id} CANDIDATE", "follow one's log"),
            (f"anysky bench down {benchmark}", "end it, once you have seen enough"),
        ]
    )


def _with_candidates(entry: tuple[str, ...], flags: dict[str, Any]) -> TaskSpec:
    listed = [flag for flag in ("gpus", "instance_type") if "," in (flags[flag] or "")]
    if len(listed) > 1:
        raise click.UsageError("List the candidates with --gpus or with --instance-type, not both.")
    variants = [{flag: value} for flag in listed for value in flags[flag].split(",")] or [{}]
    tasks = [task_from_command_line(entry, flags | variant) for variant in variants]
    return replace(tasks[0], resources=tuple(each for task in tasks for each in task.resources))


@bench.command()
@_name_argument
@options.output_option
def show(name: str, **flags: Any) -> None:
    """Compare a benchmark's candidates, so far."""
    (found,) = benches.listing(name)
    if flags["output"] == "json":
        output.print_json(found)
        return
    headers = ["CANDIDATE", "RESOURCES", "INFRA", "STATUS", "DURATION", "COST", "STEPS", "S/STEP", "$/STEP"]
    output.print_table([*headers, "PROJECTED TIME", "PROJECTED COST"], map(_row, found.candidates))
    for each in found.candidates:
        if each.details and each.status != "CANCELLED":
            output.note(f"Candidate {each.candidate}: {each.details}")
    if not any(each.steps for each in found.candidates):
        output.note("No steps have been reported. A task reports them with the module `anysky_callback`.")


def _row(each: CandidateInfo) -> list[object]:
    def figure(value: float | None) -> str:
        return "-" if value is None else f"{value:.3g}"

    return [
        *(each.candidate, each.resources, each.infra or "-", each.status),
        *(phrases.duration(each.duration), dollars(each.cost)),
        "/".join(str(count) for count in (each.steps, each.total_steps) if count) or "-",
        *(figure(each.seconds_per_step), figure(each.cost_per_step)),
        "-" if each.projected_duration is None else phrases.duration(each.projected_duration),
        "-" if each.projected_cost is None else dollars(each.projected_cost),
    ]


@bench.command("ls")
@options.output_option
def list_benches(**flags: Any) -> None:
    """List the benchmarks."""
    found = benches.listing()
    if flags["output"] == "json":
        output.print_json(found)
    elif not found:
        click.echo("No benchmarks. `anysky bench launch` starts one.")
    else:
        rows = [
            [
                *(each.name, each.job_id, phrases.ago(each.launched_at), len(each.candidates)),
                sum(not candidate.status.is_terminal() for candidate in each.candidates),
                dollars(sum(candidate.cost for candidate in each.candidates)),
            ]
            for each in found
        ]
        output.print_table(["NAME", "JOB", "LAUNCHED", "CANDIDATES", "UNFINISHED", "COST"], rows)


@bench.command()
@_name_argument
@click.option("-e", "--exclude", multiple=True, type=int, metavar="CANDIDATE", help="Let this one run on.")
@options.yes_option
def down(name: str, exclude: tuple[int, ...], yes: bool) -> None:
    """End a benchmark's candidates, and give their machines back. Their figures stay."""
    (found,) = benches.listing(name)
    if unknown := set(exclude) - {each.candidate for each in found.candidates}:
        raise click.UsageError(f"Benchmark {name} has no candidate {min(unknown)}.")
    ending = [each.candidate for each in found.candidates if each.candidate not in exclude]
    output.confirm(f"End {phrases.counted(len(ending), 'candidate')} of benchmark {name}?", yes)
    for candidate in ending:
        managed.cancel([found.job_id], task=candidate)
    for candidate in ending:
        job_following.await_end(found.job_id, candidate)
    output.success(f"Benchmark {name} has ended" + ", but for those excluded" * bool(exclude))


@bench.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("-a", "--all", "everything", is_flag=True, help="All benchmarks.")
@options.yes_option
def delete(names: tuple[str, ...], everything: bool, yes: bool) -> None:
    """Forget benchmarks that have ended."""
    if bool(names) == everything:
        raise click.UsageError("Name the benchmarks, or use --all.")
    chosen = list(names) or [each.name for each in benches.listing()]
    if chosen:
        output.confirm(f"Forget the benchmark {', '.join(chosen)}?", yes)
    for name in chosen:
        benches.delete(name)
        output.success(f"Benchmark {name} is forgotten")
