"""SDEdit (Meng et al. 2022): noise a source sample, and denoise it with a diffusion model of the target.

A strength is a share of DDPM's linear noise schedule: at 0 nothing changes, and at 1 the input is lost.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ipmf.core.process import Process
from ipmf.core.reference import BrownianBridge
from ipmf.errors import InputError, first_line
from ipmf.extras import announce_hub, check_loaded, import_extra
from ipmf.nn.endpoint import Moments
from ipmf.spaces.pixels import resized, with_channels

Editor = Callable[[Tensor], Tensor]
"""Edits a batch of states, with noise from torch's global generator."""

_PRETRAINED_CALLS = 16


def noise_variance(strength: float) -> float:
    """Return the variance of the noise added at `strength`, for a noise rate that rises from 0.1 to 20."""
    return math.expm1(0.1 * strength + 9.95 * strength**2)


def prior_epsilon(variance: float, strength: float) -> float:
    """Choose the epsilon of the prior's bridge to a target of this `variance`.

    With a smaller one, edits would join the bridge at an early time, where it has learnt little.
    """
    return min(max(variance, noise_variance(strength) / 12), 30 * variance)


def from_bridge(process: Process, source: Moments, strength: float, calls: int) -> Editor:
    """Build an editor from a first fit on independent pairs from a Gaussian `source`.

    Such a fit is a diffusion model, whose state at time t is `(1 - t) mean + t (y + noise)`. An edit joins it
    part of the way, and DDPM's steps remove the noise.
    """
    noise, epsilon, spread = noise_variance(strength), process.reference.mean_epsilon, float(source.variance)
    begin = 1 / (1 + 2 * noise / (epsilon + math.sqrt(epsilon**2 + 4 * spread * noise)))
    grid = torch.linspace(begin, 1, 1 + calls).tolist()

    def noise_at(t: float) -> float:
        return (spread * (1 - t) ** 2 + epsilon * t * (1 - t)) / t**2

    @torch.no_grad()
    def edit(x: Tensor) -> Tensor:
        x = x + math.sqrt(noise) * torch.randn_like(x)
        for t, u in pairwise(grid):
            y = process.endpoint(source.mean.lerp(x, t), t, torch.randn_like)
            x = BrownianBridge(noise_at(t)).sample(y, x, noise_at(u) / noise_at(t))
        return x

    return edit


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
        y = resized(
            with_channels(x, wanted), (size, size) if isinstance(size, int) else tuple(size or x.shape[2:])
        )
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
            if (
                config.get("_class_name") != "UNet2DModel"
                or config.get("num_class_embeds")
                or _is_latent(diffusers, place)
            ):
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
