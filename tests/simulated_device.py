"""An accelerator that computes on the CPU, and is as strict as MPS. Importing it changes torch for good.

It refuses float64, channels-last convolutions, antialiasing, tensors of two devices in one operation, and a
change of type within a change of device. It also notes each operation that would wait for a real device.
"""

import traceback

import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode

backend_registration._setup_privateuseone_for_python_backend("simulated")
DEVICE, aten, waits = torch.device("simulated:0"), torch.ops.aten, []
_COPIES = {aten._to_copy, aten.copy_}
_INDEXING = {aten.index, aten.index_put_, aten.index_put, aten._index_put_impl_}
_READING = {aten._local_scalar_dense, aten.nonzero, aten._unique2, aten.equal}


class OnDevice(torch.Tensor):
    def __new__(cls, values):
        if values.dtype == torch.float64:
            raise TypeError("The simulated device has no float64.")
        made = torch.Tensor._make_wrapper_subclass(
            cls, values.shape, values.stride(), values.storage_offset(), dtype=values.dtype, device=DEVICE
        )
        made.values_on_cpu = values
        return made

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), keywords=None):
        return _run(operation, arguments, keywords or {})

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"OnDevice({self.values_on_cpu})"


class Simulation(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        try:
            return _run(operation, arguments, keywords or {})
        except Exception:
            traceback.print_exc()  # In a backward pass, torch aborts without a word.
            raise


def _is_channels_last(x):
    return x.is_contiguous(memory_format=torch.channels_last) and not x.is_contiguous()


def _changes_type(name, arguments, keywords):
    other = arguments[1].dtype if name is aten.copy_ else keywords.get("dtype") or arguments[0].dtype
    return other != arguments[0].dtype


def _mapped(function, kind, value):
    if isinstance(value, list | tuple):
        return type(value)([_mapped(function, kind, each) for each in value])
    return function(value) if isinstance(value, kind) else value


def _run(operation, arguments, keywords):
    tensors = []
    _mapped(tensors.append, torch.Tensor, [arguments, *keywords.values()])
    ours = {id(each.values_on_cpu): each for each in tensors if isinstance(each, OnDevice)}
    wanted, name = keywords.get("device"), operation.overloadpacket
    stays = wanted.type == DEVICE.type if wanted else bool(ours)
    if not (ours or stays):
        return operation(*arguments, **keywords)
    others = [each for each in tensors if not isinstance(each, OnDevice) and (each.ndim or name in _COPIES)]
    if others and name not in _COPIES and not (name in _INDEXING and isinstance(arguments[0], OnDevice)):
        raise RuntimeError(f"{operation} got tensors of two devices.")
    if others or not stays or name in _READING:
        waits.append(str(operation))
    if name in _COPIES and (others or not stays) and _changes_type(name, arguments, keywords):
        raise RuntimeError("The simulated device changes a tensor's device and type only in two steps.")
    if name is aten.convolution and any(map(_is_channels_last, arguments[:2])):
        raise RuntimeError("The simulated device has no channels-last convolution.")
    if name is aten._upsample_bilinear2d_aa:
        raise RuntimeError("The simulated device has no antialiasing.")
    plain, *named = _mapped(lambda each: each.values_on_cpu, OnDevice, [arguments, *keywords.values()])
    result = operation(
        *plain, **dict(zip(keywords, named, strict=True)) | ({"device": "cpu"} if wanted else {})
    )
    if name is aten.copy_:
        return arguments[0]
    changed = ours if operation._schema.is_mutable else {}

    def back(values):
        return changed[id(values)] if id(values) in changed else OnDevice(values)

    return _mapped(back, torch.Tensor, result) if stays else result


# `torch.tensor` goes around the mode.
@torch.library.impl("aten::empty_strided", "PrivateUse1")
def _empty(size, stride, dtype=None, **_):
    return OnDevice(torch.empty_strided(size, stride, dtype=dtype))


@torch.library.impl("aten::_copy_from", "PrivateUse1")
def _copy(source, destination, non_blocking=False):
    waits.append("torch.tensor")
    destination.values_on_cpu.copy_(source)
    return destination
