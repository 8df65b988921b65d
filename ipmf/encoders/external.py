"""An autoencoder that ipmf did not train: one of diffusers, or the user's own object.

A model file names it, and does not hold its weights.
"""

import copy
import inspect
import json
import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ipmf.data.marginal import Marginal
from ipmf.data.space import Space
from ipmf.encoders.base import Encoder
from ipmf.errors import InputError, check_choice, first_line
from ipmf.extras import announce_hub, check_loaded, import_extra
from ipmf.nn.adapters import diffusers_class
from ipmf.nn.grids import with_channels

LOCAL, OWN = "a local copy", "your own"
"""The sources that are not hub ids. A model file holds no local path."""

_CLASSES = ("AutoencoderKL", "AutoencoderTiny", "VQModel")
_TRIED = 4  # The samples of each side that show the latent's shape and scale.
_RECORDED, _TOLERANCE = 16, 0.01  # The values of a response that are kept, and room for a device's rounding.


@dataclass(frozen=True)
class Pretrained:
    """A frozen autoencoder, with what a model file records of it. Copies of a model share it."""

    autoencoder: Any
    source: str
    revision: str | None
    checksum: str | None
    """The checksum of its weights, and then of any configuration. None if it is not a torch module."""
    folder: Path | None = None

    def __deepcopy__(self, memo: object) -> "Pretrained":
        return self

    def encode(self, x: Tensor) -> Tensor:
        autoencoder, config = self._on(x.device), self.config
        if config is None:
            return autoencoder.encode(x)
        multiple = 2 ** (len(config.get("encoder_block_out_channels") or config.block_out_channels) - 1)
        margins = [each for side in reversed(x.shape[2:]) for each in (0, -side % multiple)]
        whole = pad(with_channels(x, config.in_channels), margins, "replicate")
        (found,) = autoencoder.encode(whole, return_dict=False)
        return config.scaling_factor * (found if isinstance(found, Tensor) else found.mode())

    def decode(self, z: Tensor, shape: tuple[int, ...]) -> Tensor:
        autoencoder, config = self._on(z.device), self.config
        if config is None:
            return autoencoder.decode(z)
        whole = autoencoder.decode(z / config.scaling_factor).sample
        return with_channels(whole[..., : shape[1], : shape[2]], shape[0])

    @property
    def config(self) -> Any:
        """The configuration, if this has the interface of diffusers. A subclass may have changed that."""
        kind = diffusers_class(self.autoencoder)
        is_usual = kind and type(self.autoencoder).encode is getattr(kind, "encode", None)
        return self.autoencoder.config if is_usual else None

    def _on(self, device: torch.device) -> Any:
        can_move = isinstance(self.autoencoder, nn.Module) and not torch.compiler.is_compiling()
        return self.autoencoder.to(device) if can_move else self.autoencoder


def is_autoencoder(given: object) -> bool:
    return all(callable(getattr(given, name, None)) for name in ("encode", "decode"))


def open_autoencoder(given: Any) -> Pretrained:
    """Open a hub id, which may end in `@revision`; or a folder; or take an object with encode and decode."""
    if is_autoencoder(given):
        if (kind := diffusers_class(given)) and Pretrained(given, OWN, None, None).config:
            check_choice("class of diffusers autoencoder", kind.__name__, _CLASSES)
        return _frozen(copy.deepcopy(given) if isinstance(given, nn.Module) else given, OWN, None)
    if (folder := Path(given).expanduser()).is_dir():
        return replace(_frozen(_load(str(folder), None)[0], LOCAL, None), folder=folder.resolve())
    announce_hub(str(given))
    name, _, revision = str(given).partition("@")
    return _from_hub(name, revision or None)


def reopen(source: str, revision: str | None, checksum: str | None) -> Pretrained:
    """Open the autoencoder that a model file names."""
    if source not in (LOCAL, OWN):
        return _from_hub(source, revision)
    record = _record_of(checksum) if source == LOCAL else None
    if record and record.exists() and (folder := Path(record.read_text("utf-8"))).is_dir():
        return open_autoencoder(folder)
    raise InputError(
        f"This model's encoder is {source}, which its file does not hold. In Python, pass "
        f"{'its folder' if source == LOCAL else 'it'}: ipmf.load(path, encoder=...)."
    )


def _from_hub(name: str, revision: str | None) -> Pretrained:
    from huggingface_hub import hf_hub_download

    autoencoder, part = _load(name, revision)
    config = Path(
        hf_hub_download(name, "config.json", subfolder=part, revision=revision, local_files_only=True)
    )
    return _frozen(autoencoder, name, config.parents[bool(part)].name)


def _load(place: str, revision: str | None) -> tuple[nn.Module, str | None]:
    """Load an autoencoder, and return it with its subfolder. A pipeline keeps its own in vae/."""
    diffusers, part = import_extra("diffusers", "diffusers", "A pretrained encoder"), None
    try:
        try:
            config = diffusers.AutoencoderKL.load_config(place, revision=revision)
        except OSError:
            config = diffusers.AutoencoderKL.load_config(place, revision=revision, subfolder=(part := "vae"))
        if (found := config.get("_class_name")) not in _CLASSES:
            raise ValueError(f"it holds a {found}")
        autoencoder, loading = getattr(diffusers, found).from_pretrained(
            place, revision=revision, subfolder=part, use_safetensors=True, output_loading_info=True
        )
        check_loaded(loading["missing_keys"])
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot load the encoder {place} ({first_line(error)}). Give the hub id or the folder of a "
            f"diffusers {' or '.join(_CLASSES)} with safetensors weights, such as "
            "stabilityai/sd-vae-ft-mse, or of a pipeline that has one."
        ) from error
    return autoencoder, part


def _frozen(autoencoder: Any, source: str, revision: str | None) -> Pretrained:
    if not isinstance(autoencoder, nn.Module):
        return Pretrained(autoencoder, source, revision, None)
    checksum = 0
    for _, tensor in sorted(autoencoder.float().eval().requires_grad_(False).state_dict().items()):
        checksum = zlib.crc32(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data, checksum)
    return Pretrained(autoencoder, source, revision, f"{checksum:08x}{_config_checksum(autoencoder)}")


def _config_checksum(autoencoder: nn.Module) -> str:
    """Hash a diffusers model's configuration, without the defaults, which later versions add to."""
    if not diffusers_class(autoencoder):
        return ""
    defaults = {name: each.default for name, each in inspect.signature(type(autoencoder)).parameters.items()}
    chosen = {
        name: value
        for name, value in sorted(autoencoder.config.items())  # type: ignore[operator, union-attr]
        if name[0] != "_" and json.dumps(value) != json.dumps(defaults.get(name), default=str)
    }
    return f"{zlib.crc32(json.dumps(chosen).encode()):08x}"


def _record_of(checksum: str | None) -> Path:
    """Return the file in which this machine remembers the folder of the encoder with that checksum."""
    from huggingface_hub import cached_assets_path

    return cached_assets_path("ipmf", subfolder="encoders") / f"{int(checksum or '0', 16):08x}"


class External(Encoder):
    """A pretrained encoder. Its latents have the shape `latent`, and `scale` is in their own units."""

    name, summary = "external", "{size} latents of {source}"
    keeps_residual, exact_size, is_slow = False, True, True

    place: Tensor
    """Empty, and on the model's device."""

    def __init__(
        self,
        space: Space,
        size: int,
        scale: float,
        latent: Sequence[int],
        source: str,
        revision: str | None,
        checksum: str | None,
        response: Sequence[Sequence[float]] | None = None,
    ) -> None:
        super().__init__(space.shape, size, scale)
        self.space, self.latent, self.identity = space, tuple(latent), (source, revision, checksum)
        self.register_buffer("place", torch.empty(0), persistent=False)
        self.response = response
        """Some of what an encoder of the user's own gives for a fixed input. No checksum covers its code."""
        self._opened: Pretrained | None = None

    @staticmethod
    @torch.no_grad()
    def configured(
        opened: Pretrained, space: Space, real: Sequence[Tensor], device: torch.device, batch_size: int
    ) -> dict[str, Any]:
        """Try the autoencoder on a few states, and return the configuration that a model file stores."""
        if opened.config and not (space.bounded and space.shape[0] in (1, 3, opened.config.in_channels)):
            raise InputError(
                f"This autoencoder takes grey or RGB pictures, and these are {space.describe()}. If they "
                "are pictures, say so with photos=False."
            )
        x = space.to_units(torch.cat([each[:_TRIED] for each in real])).to(device)
        is_own = opened.source == OWN and not opened.config
        form = f"encode must map a tensor {tuple(x.shape)} to finite latents, and decode must undo that."
        try:
            z = _in_batches(opened.encode, x, batch_size)
            fits = opened.decode(z[:1], space.shape).shape == x[:1].shape and len(z) == len(x)
            first, second = (_response(opened, space, device) for _ in range(2)) if is_own else (None, None)
        except (MemoryError, torch.cuda.OutOfMemoryError):
            raise
        except Exception as error:  # The user's code may raise anything.
            raise InputError(
                f"The encoder failed on a trial batch ({first_line(error)}). Its {form}"
            ) from error
        if not (fits and isinstance(z, Tensor) and 2 <= z.ndim <= 5 and z.isfinite().all()):
            raise InputError(f"The encoder's {form}")
        return {
            "name": External.name,
            "size": math.prod(z.shape[1:]),
            "scale": float(f"{float(z.float().var(0).mean().sqrt()) or 1:.3g}"),
            "latent": [*z.shape[1:]],
            "source": opened.source,
            "revision": opened.revision,
            "checksum": opened.checksum,
            "response": first if first and second and _agree(first, second) else None,  # It may sample.
        }

    def opened(self, given: Pretrained | None = None) -> Pretrained:
        """Return the autoencoder, which is `given`, or else opened by its name when it is first needed."""
        found, checksum = given or self._opened or reopen(*self.identity), self.identity[2]
        if found is self._opened:
            return found
        # A model of format 3 knows only the first part of a checksum.
        if (found.checksum and found.checksum[: len(checksum or "")]) != checksum or (
            self.response and not _agree(self.response, _response(found, self.space, self.place.device))
        ):
            raise InputError(
                "This encoder's weights or settings are not those that the model was trained with."
            )
        if found.folder:
            _record_of(checksum).write_text(str(found.folder), "utf-8")
        self._opened = found
        return found

    def fit(self, sides: Sequence[Marginal], inherited: bool = False, guided: bool = False) -> None:
        return

    def encode(self, x: Tensor) -> Tensor:
        return (
            _in_batches(self.opened().encode, self.space.to_units(x), self.batch_size).to(x.dtype)
            / self.scale
        )

    def decode(self, z: Tensor, x: Tensor, origin: int, t: float = 1.0) -> Tensor:
        decode = partial(self.opened().decode, shape=self.shape)
        return self.space.from_units(_in_batches(decode, z * self.scale, self.batch_size).to(z.dtype))


def _in_batches(call: Callable[[Tensor], Tensor], x: Tensor, size: int) -> Tensor:
    """Call a network on at most `size` samples at a time. A traced graph takes any number in one call."""
    return (
        call(x) if torch.compiler.is_compiling() or len(x) <= size else torch.cat([*map(call, x.split(size))])
    )


@torch.no_grad()
def _response(opened: Pretrained, space: Space, device: torch.device) -> list[list[float]]:
    """Encode and decode a fixed state, and return some evenly spaced values of each result."""
    x = torch.arange(math.prod(space.shape)).sin().view(1, *space.shape) / 2
    z = opened.encode(space.to_units(x).to(device))
    results = (each.flatten().float().nan_to_num().cpu() for each in (z, opened.decode(z, space.shape)))
    return [each[:: len(each) // _RECORDED | 1].tolist() for each in results]


def _agree(first: Sequence[Sequence[float]], second: Sequence[Sequence[float]]) -> bool:
    return all(
        len(a) == len(b) and math.dist(a, b) <= _TOLERANCE * math.hypot(*a)
        for a, b in zip(first, second, strict=True)
    )
