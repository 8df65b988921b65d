"""The commands `evaluate`, `info`, `export` and `demo`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from ipmf.cli import options
from ipmf.demos import DEMOS, run_demo
from ipmf.errors import InputError


def evaluate(
    model: options.Model,
    source: Annotated[Path, Argument(help="Held-out source samples.")],
    target: Annotated[Path, Argument(help="Held-out target samples.")],
    steps: options.Steps = None,
    seed: Annotated[int, Option()] = 0,
    similarity: options.Similarity = None,
    features: options.Features = None,
    max_points: Annotated[int | None, Option(help="The most samples of a side to use.")] = None,
    condition: options.OneCondition = None,
    device: options.SamplingDevice = "auto",
    as_json: Annotated[bool, Option("--json", help="Print the metrics as JSON.")] = False,
) -> None:
    """Score a bridge: images for similarity, quality and diversity, and vectors against POT's plan."""
    from ipmf.api import evaluate, load
    from ipmf.kinds import kind_of

    bridge = load(model, device=device)
    result = evaluate(
        bridge,
        source,
        target,
        steps=steps,
        seed=seed,
        similarity=similarity,
        features=features,
        max_points=max_points,
        condition=condition,
    )
    echo(json.dumps(result, indent=2) if as_json else kind_of(bridge._model.space).scores.as_text(result))


def info(
    model: options.Model,
    as_json: Annotated[bool, Option("--json", help="Print the whole description as JSON.")] = False,
) -> None:
    """Describe a trained bridge."""
    from ipmf.storage import model_file, summary

    description, _ = model_file.read(path := options.locate(model))
    with model_file.blaming(path):
        echo(json.dumps(description, indent=2) if as_json else summary.as_text(description))


def export(
    model: options.Model,
    out: Annotated[Path, Option(help="A new or empty folder, or FILE.onnx.")],
    half: Annotated[bool, Option("--half", help="Round the weights to 16 bits, for a smaller file.")] = False,
    direction: Annotated[str | None, Option(help="For ONNX: forward (the default) or backward.")] = None,
    deterministic: options.Deterministic = False,
    steps: options.Steps = None,
    similarity: options.Similarity = None,
    condition: options.OneCondition = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a model and its card as a folder, ready to upload to Hugging Face; or one direction as ONNX."""
    from ipmf.bridge import Bridge
    from ipmf.io.jobs import Job
    from ipmf.sampling.module import Translator, as_onnx
    from ipmf.sampling.options import SamplingOptions
    from ipmf.storage import model_file

    bridge = Bridge(model_file.load(options.locate(model), "cpu"))
    if out.suffix.lower() == ".onnx":
        if half:
            raise InputError("An ONNX file is written in float32. Leave out --half.")
        sampling = SamplingOptions.checked(
            bridge._model,
            direction or "forward",
            steps=steps,
            seed=0,
            similarity=similarity,
            deterministic=deterministic,
            condition=condition,
        )
        job = Job(sampling, out, [bridge._model], overwrite)
        job.write(lambda: as_onnx(Translator(sampling)))
        echo(f'Wrote {out}. Its input is "x", and its output "y".', err=True)
    elif direction or deterministic or steps or overwrite or condition or similarity is not None:
        raise InputError(
            f"A folder holds the whole model, and takes no flag but --half. For ONNX, name {out}.onnx."
        )
    else:
        bridge.export(out, half=half)
        echo(f"Wrote {out}. Fill in its README.md, and then: hf upload OWNER/NAME {out}", err=True)


def demo(
    name: Annotated[str, Argument(help=f"One of: {', '.join(DEMOS)}.")] = "shoes",
    out: Annotated[Path | None, Option(help="Where results go. Default: ipmf-demo/NAME.")] = None,
    minutes: Annotated[float | None, Option(help="Training time, for the demos that train.")] = None,
) -> None:
    """Run a demo that needs no data of yours. The default turns sneakers into ankle boots."""
    echo(run_demo(name, out or Path("ipmf-demo", name), minutes))
