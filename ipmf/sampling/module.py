"""One direction as an ordinary torch module, and as an ONNX file."""

import copy
import logging
from dataclasses import replace

import torch
from torch import Tensor, nn

from ipmf.errors import InputError
from ipmf.extras import import_extra
from ipmf.hardware import own_modes
from ipmf.sampling.options import SamplingOptions
from ipmf.sampling.samples import warn_of

# Sizes to trace with, by axis. They differ, since tracing assumes that equal sizes, or 1, stay so.
_UNLIKE_ANY = {0: 5, 2: 83, 3: 107}


class Translator(nn.Module):
    """Maps a batch `x` in the user's units to its translation. It owns copies of the weights."""

    @own_modes()
    def __init__(self, sampling: SamplingOptions) -> None:
        super().__init__()
        sampling = sampling.of(None)
        model = sampling.model
        self.autoencoder = model.external.opened().autoencoder if model.external else None
        if model.codec:
            model.codec.encoder.load()
        self.directions, self.codec = copy.deepcopy((model.directions, model.codec))
        bare = replace(model, directions=nn.ModuleList(), codec=None, dial_levels=[], legacy_dial=None)
        self.sampling = replace(sampling, model=bare)
        self.requires_grad_(False).eval()
        warn_of(sampling.notices)

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_floating_point():
            raise InputError(f"x is of type {x.dtype}, and a module takes floats: 8-bit pixels on [0, 1].")
        sampling, origin = self.sampling, self.sampling.origin
        model = replace(sampling.model, directions=self.directions, codec=self.codec)
        start = model.space.encode_tensor(x, origin).to(model.endpoint(0).mean_0.dtype)
        (states,) = replace(sampling, model=model).transport(
            start, torch.randn_like, in_tiles=not model.space.any_size
        )
        if sampling.keep_bounds:
            return model.space.keeping_gaps(sampling.postprocessed(start, states.to(x), 1 - origin), x)
        return model.space.keeping_gaps(model.space.decode_tensor(states.to(x), x, origin), x)


@own_modes()
def as_onnx(translator: Translator) -> bytes:
    """Export as ONNX, with input "x" and output "y". Batch size, and a photo's height and width, are free."""
    import_extra("onnxscript", "onnx", "An ONNX file")
    space, origin = translator.sampling.model.space, translator.sampling.origin
    free = {0: "batch"} | ({2: "height", 3: "width"} if space.any_size else {})
    sizes = enumerate((0, *space.tensor_shape(origin)))
    shape = [_UNLIKE_ANY[axis] if axis in free else size for axis, size in sizes]
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)  # It lists every optional package that it looks for.
    try:
        program = torch.onnx.export(
            translator.cpu(),
            (torch.zeros(shape),),
            input_names=["x"],
            output_names=["y"],
            dynamic_shapes=(free,),
            dynamo=True,
            verbose=False,
        )
    finally:
        logger.setLevel(level)
    assert program is not None
    return program.model_proto.SerializeToString()
