"""ipmf export"""

from pathlib import Path
from typing import Annotated

from typer import Option, echo

from ipmf.cli import options, writing
from ipmf.errors import InputError


def export(
    model: options.Model,
    out: Annotated[Path, Option(help="A new or empty folder, or FILE.onnx.")],
    half: Annotated[bool, Option("--half", help="Round the weights to 16 bits, for a smaller file.")] = False,
    direction: Annotated[str | None, Option(help="For ONNX: forward (the default) or backward.")] = None,
    deterministic: writing.Deterministic = False,
    steps: writing.Steps = None,
    similarity: options.Similarity = None,
    condition: writing.OneCondition = None,
    overwrite: writing.Overwrite = False,
) -> None:
    """Write a model and its card as a folder, ready to upload to Hugging Face; or one direction as ONNX."""
    from ipmf.bridge import Bridge
    from ipmf.storage import hub, model_file
    from ipmf.storage.manifest import author_of
    from ipmf.translation.files import Job
    from ipmf.translation.module import Translator, as_onnx
    from ipmf.translation.options import SamplingOptions

    bridge = Bridge(model_file.load(hub.locate(model), "cpu"))
    if out.suffix.lower() == ".onnx":
        if half:
            raise InputError("An ONNX file is written in float32. Leave out --half.")
        way = direction or "forward"
        sampling = SamplingOptions.checked(
            bridge._model,
            way,
            steps=steps,
            seed=0,
            similarity=similarity,
            deterministic=deterministic,
            condition=condition,
        )
        Job(sampling, out, author_of(model, [bridge._model]), overwrite).write(
            lambda: as_onnx(Translator(sampling))
        )
        echo(f'Wrote {out}. Its input is "x", and its output "y".', err=True)
    elif direction or deterministic or steps or overwrite or condition or similarity is not None:
        raise InputError(
            f"A folder holds the whole model, and takes no flag but --half. For ONNX, name {out}.onnx."
        )
    else:
        bridge.export(out, half=half)
        echo(f"Wrote {out}. Fill in its README.md, and then: hf upload OWNER/NAME {out}", err=True)
