"""A pretrained diffusers model as SDEdit's prior."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ipmf.errors import InputError, first_line
from ipmf.extras import announce_hub, check_loaded, import_extra
from ipmf.nn.grids import resized, with_channels
from ipmf.training.sdedit import Editor

_PRETRAINED_CALLS = 16


def from_diffusers(name: str, strength: float, channels: int, device: torch.device) -> Editor:
    """Build an editor from an unconditional diffusers model of pixels. `name` is its hub id or folder."""
    network, scheduler = _load(name)
    network.to(device)
    size, wanted = network.config.sample_size, network.config.in_channels
    if channels != wanted and {channels, wanted} != {1, 3}:
        raise InputError(f"The prior {name} takes {wanted} channel(s), but the images have {channels}.")
    first = max(0, round(strength * scheduler.config.num_train_timesteps) - 1)
    times = torch.linspace(first, 0, _PRETRAINED_CALLS).round().long().unique_consecutive().tolist()
    scheduler.set_timesteps(timesteps=times)

    @torch.no_grad()
    def edit(x: Tensor) -> Tensor:
        shape = (size, size) if isinstance(size, int) else tuple(size or x.shape[2:])
        y = resized(with_channels(x, wanted), shape)
        y = scheduler.add_noise(y, torch.randn_like(y), torch.tensor([first]))
        for t in scheduler.timesteps:
            # Any further output channels are variances.
            y = scheduler.step(network(y, t).sample[:, :wanted], t, y).prev_sample
        if not y.isfinite().all():
            raise InputError(f"The prior {name} gives edits that are not finite. Choose another.")
        return resized(with_channels(y.clamp(-1, 1), channels), x.shape[2:])

    return edit


def _load(name: str) -> tuple[Any, Any]:
    diffusers = import_extra("diffusers", "diffusers", "A pretrained prior")
    path = str(Path(name).expanduser())
    place, faults = path if Path(path).is_dir() else name, []
    if not Path(path).is_dir():
        announce_hub(name)
    for folders in (("unet", "scheduler"), (None, None)):  # Older models keep all their files at the top.
        try:
            config = diffusers.UNet2DModel.load_config(place, subfolder=folders[0])
            is_plain = config.get("_class_name") == "UNet2DModel" and not config.get("num_class_embeds")
            if not is_plain or _is_latent(diffusers, place):
                raise InputError(
                    f"The prior {name} is conditional or latent, and SDEdit here needs a model of pixels. "
                    "Edit your images with its own pipeline, and pass the results with --pairs."
                )
            schedule = diffusers.DDPMScheduler.load_config(place, subfolder=folders[1])
            if "beta_schedule" not in schedule or config.get("time_embedding_type") == "fourier":
                raise InputError(
                    f"The prior {name} is not trained on DDPM's noise: its scheduler is "
                    f"{schedule.get('_class_name')}. Edit your images with its own pipeline, and pass the "
                    "results with --pairs."
                )
            network, loading = diffusers.UNet2DModel.from_pretrained(
                place, subfolder=folders[0], use_safetensors=True, output_loading_info=True
            )
            check_loaded(loading["missing_keys"])
            # In few steps, the larger variance that some models ask for leaves grain.
            scheduler = diffusers.DDPMScheduler.from_config(schedule, variance_type="fixed_small")
            return network.float().eval(), scheduler
        except InputError:
            raise
        except (OSError, ValueError) as error:
            faults.append(first_line(error))
    raise InputError(
        f"Cannot load the prior {name}: {' '.join(dict.fromkeys(faults))} Give the hub id or the folder of a "
        "diffusers model with safetensors weights."
    )


def _is_latent(diffusers: Any, place: str) -> bool:
    return bool({"vae", "vqvae"} & diffusers.DiffusionPipeline.load_config(place).keys())
