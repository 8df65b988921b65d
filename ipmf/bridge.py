"""The public interface to a trained bridge."""

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from ipmf.bare import bare_model
from ipmf.core.reference import BrownianBridge
from ipmf.core.sde import SDE
from ipmf.evaluation.paths import plot
from ipmf.hardware import memory_advice
from ipmf.model import Model, origin_of
from ipmf.spaces.descriptions import describe
from ipmf.storage import hub, model_file, summary
from ipmf.translation import densities
from ipmf.translation.module import Translator
from ipmf.translation.options import SamplingOptions, checked_times
from ipmf.translation.samples import coordinates, read_for, translate

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Bridge:
    """A Schrödinger bridge between a source at time 0 and a target at time 1.

    Get one from `ipmf.fit`, `ipmf.load` or `Bridge.from_networks`.
    """

    def __init__(self, model: Model) -> None:
        self._model = model

    @classmethod
    def from_networks(
        cls,
        forward: nn.Module,
        backward: nn.Module,
        reference: BrownianBridge,
        shape: int | Sequence[int],
        *,
        images: bool = False,
        steps: int = 16,
        sampler: str = "splitting",
    ) -> "Bridge":
        """Wrap networks that you trained, as with `ipmf.core`, for saving, sampling and `ipmf.evaluate`.

        Args:
            forward: `forward(x_t, t)` predicts the target's end. The bridge keeps a frozen copy.
            backward: `backward(x_t, t)` predicts the source's end, on a clock that is 0 at the target.
            reference: The process that both were trained with.
            shape: The shape of one sample.
            images: Whether samples are pictures (c, h, w) on [-1, 1]. The bridge then takes image files too,
                and clips its results. Otherwise it passes numbers through as they are.
            steps: The default number of network calls.
            sampler: The default sampler.

        Example:
            >>> bridge = Bridge.from_networks(forward, backward, BrownianBridge(0.5), shape=(6,))
            >>> y = bridge.sample(x, seed=0)
        """
        return cls(bare_model((forward, backward), reference, shape, images, steps, sampler))

    def __repr__(self) -> str:
        return f"<Bridge of {describe(self._model.space)}; epsilon {self.epsilon:.4g}>"

    def _repr_html_(self) -> str:
        return summary.as_html(model_file.describe(self._model))

    @property
    def epsilon(self) -> float:
        """The variance that the reference process gains from time 0 to time 1.

        For a model with the setting `standardise`, it is a share of each column's own variance.
        """
        return self._model.epsilon

    @property
    def history(self) -> list[dict[str, Any]]:
        """Held-out measurements after the first fit (iteration 0) and after each IPMF iteration."""
        return copy.deepcopy(self._model.history)

    def sample(
        self,
        x: Any,
        direction: str = "forward",
        steps: int | None = None,
        seed: int | None = None,
        *,
        similarity: float | None = None,
        sampler: str | None = None,
        batch_size: int | None = None,
        draws: int | None = None,
        deterministic: bool = False,
        keep_bounds: bool | None = None,
        condition: Any = None,
    ) -> Any:
        """Translate `x`, and return the result in the same kind and shape.

        Args:
            x: An array, a tensor, a DataFrame, an AnnData, a PIL image, a list, a Dataset or a path; one
                sample or many. Image files come back as PIL images, and table files as arrays.
            direction: "forward" from the source, or "backward" from the target.
            steps: Network calls for each sample. By default, the model's own number.
            seed: Fixes the noise. A sample's result then depends only on its row or file name.
            similarity: From 0 (freest) to 1 (nearest the input), for images, and for tables trained with
                `dial=True`. The default, 0.5, is the bridge as it was trained.
            sampler: "splitting", "bridge", "half-noise", "euler", or torchsde's, such as "torchsde:heun".
            batch_size: Samples moved at once. It bounds memory and does not change the result.
            draws: The number of results for each sample, with independent noise: shape (draws, *x.shape), or
                a list if `x` is not an array or a tensor.
            deterministic: Follow the probability-flow ODE, which has no noise and the same marginals, in 32
                calls by default. Adversarial models have none, and run with their noise at zero.
            keep_bounds: Give each column of a table the destination's distribution, with its bounds, spikes
                and whole numbers. That is the default; False gives the bridge's raw values.
            condition: For a model that has one: a label or number for all samples, an array of them, or a
                column's name. By default, the column or the subfolders that training used.
        """
        sampling = SamplingOptions.checked(
            self._model,
            direction,
            steps=steps,
            sampler=sampler,
            seed=seed,
            batch_size=batch_size,
            similarity=similarity,
            draws=draws,
            deterministic=deterministic,
            keep_bounds=keep_bounds,
            condition=condition,
        )
        return translate(sampling, read_for(self._model, x, "x"))

    def encode(self, x: Any, direction: str = "forward") -> Any:
        """Return the coordinates that the bridge moves, (n, d): a tensor for a tensor, otherwise an array.

        `x` is as in `sample`. With no encoder they are its columns, or its pixels on [-1, 1].
        """
        found = coordinates(self._model, read_for(self._model, x, "x"), origin_of(direction))
        return found.to(x.device) if isinstance(x, Tensor) else found.numpy()

    @memory_advice("Lower count.")
    def generate(
        self,
        count: int,
        seed: int | None = None,
        *,
        steps: int | None = None,
        sampler: str | None = None,
        batch_size: int | None = None,
        deterministic: bool = False,
        keep_bounds: bool | None = None,
        condition: Any = None,
    ) -> Any:
        """Draw new samples of the target, from a model that `ipmf.fit(None, target)` trained.

        Returns an array like the target, or a DataFrame if its columns had names. See `sample` for the rest.
        """
        sampling = SamplingOptions.checked(
            self._model,
            "forward",
            steps=steps,
            sampler=sampler,
            seed=seed,
            batch_size=batch_size,
            deterministic=deterministic,
            keep_bounds=keep_bounds,
            condition=condition,
        )
        return translate(sampling, sampling.noise(count))

    def trajectory(
        self,
        x: Any,
        times: Sequence[float] = (0, 0.25, 0.5, 0.75, 1),
        direction: str = "forward",
        steps: int | None = None,
        seed: int | None = None,
        *,
        similarity: float | None = None,
        sampler: str | None = None,
        batch_size: int | None = None,
        deterministic: bool = False,
        keep_bounds: bool | None = None,
        condition: Any = None,
    ) -> Any:
        """Draw one path for each sample of `x`, and return it at `times`: shape (len(times), *x.shape).

        Time 0 is always the source, so going backward `x` sits at time 1. The far end is what `sample`
        gives for the same seed. Arrays of images come back as floats on the scale of `x`, unclipped so
        that their variance is right; PIL images come back as a list with an entry for each time.
        """
        sampling = SamplingOptions.checked(
            self._model,
            direction,
            steps=steps,
            sampler=sampler,
            seed=seed,
            batch_size=batch_size,
            similarity=similarity,
            deterministic=deterministic,
            keep_bounds=keep_bounds,
            condition=condition,
        )
        return translate(sampling, read_for(self._model, x, "x"), checked_times(times))

    def plot(
        self,
        x: Any = None,
        direction: str = "forward",
        *,
        paths: bool = False,
        seed: int | None = 0,
        similarity: float | None = None,
        deterministic: bool = False,
        condition: Any = None,
    ) -> "Figure":
        """Plot the first samples of `x` before and after translation; with `paths`, at times between too.

        For vectors it shows the first two coordinates. A model trained from noise needs no `x`.
        """
        sampling = SamplingOptions.checked(
            self._model,
            direction,
            seed=seed,
            similarity=similarity,
            deterministic=deterministic,
            condition=condition,
        )
        from_noise = x is None and self._model.space.from_noise and sampling.origin == 0
        return plot(sampling, sampling.noise(1000) if from_noise else read_for(self._model, x, "x"), paths)

    def kl(
        self,
        x: Any,
        direction: str = "forward",
        steps: int | None = None,
        seed: int | None = None,
        *,
        condition: Any = None,
    ) -> Any:
        """Draw one path from each sample of `x`, and return its control energy, (n,), in nats.

        That is the integral of |drift|^2 / (2 epsilon). Its mean is the KL divergence of the bridge from
        the reference process that begins at the same points. With an encoder, paths are of the coordinates.
        """
        densities.check_has_drift(self._model, "drift")
        sampling = SamplingOptions.checked(
            self._model, direction, steps=steps, seed=seed, condition=condition
        )
        found = densities.control_energies(sampling, read_for(self._model, x, "x"))
        return found.float().to(x.device) if isinstance(x, Tensor) else found.numpy()

    def score(self, x_t: Any, t: Any, *, condition: Any = None) -> Any:
        """Return the gradient of the log density of the bridge's marginal at time `t`, shaped like `x_t`.

        `x_t` holds points in the coordinates of `encode`, which for plain vectors are your own columns.
        `t` is one time, or one for each point; 0 is the source. The networks' errors grow towards both ends.
        """
        densities.check_has_drift(self._model, "drift")
        return densities.scores(SamplingOptions.checked(self._model, "forward", condition=condition), x_t, t)

    def module(
        self,
        direction: str = "forward",
        *,
        deterministic: bool = False,
        steps: int | None = None,
        similarity: float | None = None,
        keep_bounds: bool | None = None,
        condition: Any = None,
    ) -> nn.Module:
        """Return one direction as a differentiable module that `torch.export` accepts.

        It maps a batch of floats in your units: vectors, or images (n, c, h, w), on [0, 1] for a model of
        8-bit ones. Its weights are frozen copies. Any noise comes from torch's global generator.
        It applies one `condition` to all inputs. A table's categories follow its numbers, each as the index
        of its level in sorted order.
        """
        return Translator(
            SamplingOptions.checked(
                self._model,
                direction,
                steps=steps,
                seed=0,
                similarity=similarity,
                deterministic=deterministic,
                keep_bounds=keep_bounds,
                condition=condition,
            )
        )

    def sde(self, direction: str = "forward", *, condition: Any = None) -> SDE:
        """Return one direction as an SDE for `torchsde.sdeint`, to be integrated from 0 to 1.

        Its states are those of `encode`, (n, d).
        torchsde's time only increases, so the backward SDE's time 0 is the target.
        """
        densities.check_has_drift(self._model, "SDE")
        space, device = self._model.bridge_space, self._model.device
        sampling = SamplingOptions.checked(self._model, direction, condition=condition).of(None)
        process = sampling.model.process(sampling.origin, sampling.codes)

        def slopes(y: Tensor) -> list[Tensor]:
            values = y.reshape(-1, *space.shape)
            first, second = (each + torch.zeros_like(values) for each in space.slopes(values))
            return [first.flatten(1) / space.scale, second.flatten(1) / space.scale**2]

        def drift(y: Tensor, t: Tensor) -> Tensor:
            states = space.from_units(y.reshape(-1, *space.shape)).float().to(device)
            return (
                space.scale
                * slopes(y)[0]
                * process.drift(states, t.float().to(device)).flatten(1).to(y.device).to(y.dtype)
            )

        return SDE(drift, self.epsilon, slopes)

    def save(self, path: str | os.PathLike[str], *, half: bool = False) -> None:
        """Write both directions, the settings and the data's description to one safetensors file.

        With `half`, the networks' weights are rounded to 16 bits, which about halves the file.
        """
        model_file.save(self._model, Path(path).expanduser(), half)

    def export(self, folder: str | os.PathLike[str], *, half: bool = False) -> None:
        """Write a new folder with the model and a card to fill in, ready to upload to Hugging Face."""
        hub.export(self._model, Path(folder).expanduser(), half)
