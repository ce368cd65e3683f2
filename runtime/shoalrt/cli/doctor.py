"""`shoalrt doctor`."""

from pathlib import Path
from typing import Any

import click

from shoalrt.cli import options
from shoalrt.cli.status import Exit
from shoalrt.files import write_json


@click.command()
@click.option("--model", metavar="MODEL", help="Try this model, and not the default one.")
@click.option("--seconds", type=options.POSITIVE, default=0.5, help="Time for each latency.")
@click.option("--json", "json_file", type=options.FILE, help="Also write a report to send us.")
def doctor(model: str | None, seconds: float, json_file: Path | None) -> None:
    """Check the installation, and each backend against the CPU's FP32 result."""
    from shoalrt.bundle import DEFAULT_MODEL, Bundle
    from shoalrt.doctor.report import examine

    bundle = Bundle.open(DEFAULT_MODEL if model is None else model)
    report = examine(bundle, seconds, lambda name: click.echo(f"Trying {name}...", err=True))
    click.echo(_text(report))
    if json_file:
        write_json(json_file, report)
    raise SystemExit(Exit.FAILED if report["problems"] else Exit.COMPLETE)


def _text(report: dict[str, Any]) -> str:
    gpu = report["gpu"]
    facts = {
        "shoalrt": "{shoalrt}, Python {python}, {system}".format(**report["machine"]),
        "CPU": "{cpu}, {cores} cores".format(**report["machine"]),
        "GPU": _gpu(gpu) if gpu else "none found",
        "Kernels": report["kernels"],
        "HEVC decoder": report["hevc_decoder"],
        "Engine cache": report["cache"],
    }
    lines = [
        *(f"{label:<16}{fact}" for label, fact in facts.items()),
        "",
        "Packages",
        *(f"  {name} {version}" for name, version in report["packages"].items()),
        "",
        f"Backends, with {report['model']}",
        *(f"  {name:<14}{_outcome(trial)}" for name, trial in report["backends"].items()),
        f"  {'auto':<14}takes {report['auto'] or 'none'}",
        "",
        *([f"Problem: {problem}" for problem in report["problems"]] or ["No problems found."]),
    ]
    return "\n".join(lines)


def _gpu(gpu: dict[str, Any]) -> str:
    return "{name}, {architecture}, {memory_mib} MiB, CUDA {cuda[0]}.{cuda[1]}".format(**gpu)


def _outcome(trial: dict[str, Any]) -> str:
    if trial["status"] != "ok":
        return f"{trial['status']}: {trial['reason']}"
    figures = trial["benchmark"]
    return (
        f"ok: {trial['error']:.2%} from FP32, model {figures['model']['fps']:.1f} FPS, "
        f"streaming {figures['stream']['fps']:.1f} FPS"
        + (", without a CUDA graph" if trial["capture_failed"] else "")
    )
