"""Opens an autoencoder that ipmf did not train: a diffusers `AutoencoderKL`, or the user's own object."""

import copy
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ipmf.errors import InputError, first_line
from ipmf.extras import announce_hub, check_loaded, import_extra
from ipmf.spaces.pixels import with_channels

LOCAL, OWN = "a local copy", "your own"
"""The sources that are not hub ids. A model file holds no local path."""


@dataclass(frozen=True)
class Pretrained:
    """A frozen autoencoder, with what a model file records of it. Copies of a model share it."""

    autoencoder: Any
    source: str
    revision: str | None
    checksum: str | None
    """That of its weights, unless it is no torch module."""

    def __deepcopy__(self, memo: object) -> "Pretrained":
        return self

    def encode(self, x: Tensor) -> Tensor:
        autoencoder, config = self._on(x.device), self.config
        if config is None:
            return autoencoder.encode(x)
        multiple = 2 ** (len(config.block_out_channels) - 1)
        margins = [each for side in reversed(x.shape[2:]) for each in (0, -side % multiple)]
        whole = pad(with_channels(x, config.in_channels), margins, "replicate")
        return config.scaling_factor * autoencoder.encode(whole).latent_dist.mode()

    def decode(self, z: Tensor, shape: tuple[int, ...]) -> Tensor:
        autoencoder, config = self._on(z.device), self.config
        if config is None:
            return autoencoder.decode(z)
        whole = autoencoder.decode(z / config.scaling_factor).sample
        return with_channels(whole[..., : shape[1], : shape[2]], shape[0])

    @property
    def config(self) -> Any:
        """The configuration, if this is a diffusers `AutoencoderKL`."""
        return self.autoencoder.config if type(self.autoencoder).__name__ == "AutoencoderKL" else None

    def _on(self, device: torch.device) -> Any:
        can_move = isinstance(self.autoencoder, nn.Module) and not torch.compiler.is_compiling()
        return self.autoencoder.to(device) if can_move else self.autoencoder


def is_autoencoder(given: object) -> bool:
    return all(callable(getattr(given, name, None)) for name in ("encode", "decode"))


def open_autoencoder(given: Any) -> Pretrained:
    """Open a hub id, which may end in `@revision`; or a folder; or take an object with encode and decode."""
    if is_autoencoder(given):
        return _frozen(copy.deepcopy(given) if isinstance(given, nn.Module) else given, OWN, None)
    if (folder := Path(given).expanduser()).is_dir():
        opened = _frozen(_load(str(folder), None), LOCAL, None)
        _record_of(opened.checksum).write_text(str(folder.resolve()), "utf-8")
        return opened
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

    autoencoder = _load(name, revision)
    commit = Path(hf_hub_download(name, "config.json", revision=revision, local_files_only=True)).parent.name
    return _frozen(autoencoder, name, commit)


def _load(place: str, revision: str | None) -> nn.Module:
    kind = import_extra("diffusers", "diffusers", "A pretrained encoder").AutoencoderKL
    try:
        if (found := kind.load_config(place, revision=revision).get("_class_name")) != kind.__name__:
            raise ValueError(f"it holds a {found}")
        autoencoder, loading = kind.from_pretrained(
            place, revision=revision, use_safetensors=True, output_loading_info=True
        )
        check_loaded(loading["missing_keys"])
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot load the encoder {place} ({first_line(error)}). Give the hub id or the folder of a "
            "diffusers AutoencoderKL with safetensors weights, such as stabilityai/sd-vae-ft-mse."
        ) from error
    return autoencoder


def _frozen(autoencoder: Any, source: str, revision: str | None) -> Pretrained:
    if not isinstance(autoencoder, nn.Module):
        return Pretrained(autoencoder, source, revision, None)
    checksum = 0
    for _, tensor in sorted(autoencoder.float().eval().requires_grad_(False).state_dict().items()):
        checksum = zlib.crc32(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data, checksum)
    return Pretrained(autoencoder, source, revision, f"{checksum:08x}")


def _record_of(checksum: str | None) -> Path:
    """Return the file in which this machine remembers the folder of the weights with that checksum."""
    from huggingface_hub import cached_assets_path

    return cached_assets_path("ipmf", subfolder="encoders") / f"{int(checksum or '0', 16):08x}"
