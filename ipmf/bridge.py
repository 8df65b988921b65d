"""The public interface to a trained bridge."""

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from ipmf.bare import bare_model
from ipmf.core.reference import Reference
from ipmf.core.sde import SDE
from ipmf.evaluation.paths import plot
from ipmf.hardware import memory_advice
from ipmf.io.inputs import read_for
from ipmf.model import Model, origin_of
from ipmf.sampling import densities
from ipmf.sampling.module import Translator
from ipmf.sampling.options import SamplingOptions, checked_times
from ipmf.sampling.samples import latents, translate
from ipmf.storage import hub, model_file, summary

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
        reference: Reference,
        shape: int | Sequence[int],
        *,
        images: bool = False,
        steps: int | None = None,
        sampler: str | None = None,
        latent_size: int | None = None,
    ) -> "Bridge":
        """Wrap networks that you trained, as with `ipmf.core`, for saving, sampling and `ipmf.evaluate`.

        Generators, as `adversarial_losses` trains, give a Markov chain. They are known by a third argument,
        a standard normal latent, or by drawing noise of their own. Seeded results of the second kind also
        depend on the batch size.

        Args:
            forward: `forward(x_t, t)` predicts the target's end.
            backward: `backward(x_t, t)` predicts the source's end, on a clock that is 0 at the target.
            reference: The process that `forward` was trained with. `backward` had `reference.reversed()`.
            shape: The shape of one sample.
            images: Whether samples are pictures (c, h, w) on [-1, 1]. The bridge then takes image files too,
                and clips its results. Otherwise it passes numbers through as they are.
            steps: The default number of network calls, 16; or the length that a chain was trained with, 4.
            sampler: The default sampler, "splitting". A chain always has "bridge".
            latent_size: The size of a generator's latent (n, latent_size). By default it is that of ipmf's
                own networks, or else the number of values in a sample.

        Returns:
            A bridge with frozen copies of both networks. It records no bounds or history, and cannot be the
                `init` of a run.

        Example:
            >>> bridge = Bridge.from_networks(forward, backward, BrownianBridge(0.5), shape=(6,))
            >>> y = bridge.sample(x, seed=0)
        """
        return cls(bare_model((forward, backward), reference, shape, images, steps, sampler, latent_size))

    def __repr__(self) -> str:
        return f"<Bridge of {self._model.space.describe()}; epsilon {self.epsilon:.4g}>"

    def _repr_html_(self) -> str:
        return summary.as_html(model_file.describe(self._model))

    @property
    def epsilon(self) -> float:
        """The variance that the reference process gains from time 0 to time 1.

        For a model with the setting `standardise`, it is a share of each column's own variance. For a
        model with a `reference`, it is that one's.
        """
        change = self._model.time_change
        return self._model.epsilon / (change.stretch if change else 1)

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
        mask: Any = None,
    ) -> Any:
        """Translate `x` to the other side.

        Args:
            x: An array, a tensor, a DataFrame, an AnnData, a PIL image, a list, a Dataset or a path; one
                sample or many, (n, ...).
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
            keep_bounds: Give each column of a table the destination's distribution, with its bounds, point
                masses and whole numbers. That is the default; False gives the bridge's raw values.
            condition: For a model that has one: a label or number for all samples, an array of them, or a
                column's name. By default, the column or the subfolders that training used.
            mask: For pictures, booleans (h, w) or (n, h, w); or an image, or a folder of them with matching
                names. Where it is false or black, the output is the input exactly.

        Returns:
            The translations, in the type and shape of `x`. Image files come back as PIL images, and table
                files as arrays.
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
        return translate(sampling, read_for(self._model.space, x, "x", sampling.origin, mask))

    def encode(self, x: Any, direction: str = "forward") -> Any:
        """Return the latents that the bridge moves.

        `x` and `direction` are as in `sample`.

        Returns:
            The latents (n, d): a tensor for a tensor, and otherwise an array. With no encoder they are the
                columns of `x`, or its pixels on [-1, 1]. With "patches", each patch of a picture has a row.
        """
        found = latents(self._model, read_for(self._model.space, x, "x"), origin_of(direction))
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
        """Draw `count` new samples of the target, from a model that `ipmf.fit(None, target)` trained.

        The other arguments are as in `sample`.

        Returns:
            An array (count, ...) like the target, or a DataFrame if its columns had names.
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
        mask: Any = None,
    ) -> Any:
        """Draw one path for each sample of `x`, and return its states at `times`.

        `times` lie from 0 to 1. Time 0 is always the source, so going backward `x` sits at time 1. The other
        arguments are as in `sample`, and the path ends at what `sample` gives for the same seed.

        Returns:
            The states, (len(times), *x.shape). Arrays of images come back as floats on the scale of `x`,
                unclipped so that their variance is right. PIL images come back as a list with an entry for
                each time.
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
        return translate(
            sampling, read_for(self._model.space, x, "x", sampling.origin, mask), checked_times(times)
        )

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

        A model trained from noise needs no `x`. The other arguments are as in `sample`.

        Returns:
            A matplotlib figure. For vectors it shows the first two coordinates.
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
        samples = sampling.noise(1000) if from_noise else read_for(self._model.space, x, "x")
        return plot(sampling, samples, paths)

    def kl(
        self,
        x: Any,
        direction: str = "forward",
        steps: int | None = None,
        seed: int | None = None,
        *,
        condition: Any = None,
    ) -> Any:
        """Draw one path from each sample of `x`, and return its control energy.

        That is the integral of |drift|^2 / (2 epsilon), after any drift of the reference is taken off. Its
        mean is the KL divergence of the bridge from the reference process that begins at the same points.
        With an encoder, the paths are of the latents. The arguments are as in `sample`.

        Returns:
            The energies in nats, (n,): a tensor for a tensor, and otherwise an array.
        """
        densities.check_has_drift(self._model, "drift")
        sampling = SamplingOptions.checked(
            self._model, direction, steps=steps, seed=seed, condition=condition
        )
        found = densities.control_energies(sampling, read_for(self._model.space, x, "x"))
        return found.float().to(x.device) if isinstance(x, Tensor) else found.numpy()

    def score(self, x_t: Any, t: Any, *, condition: Any = None) -> Any:
        """Return the gradient of the log density of the bridge's marginal at time `t`.

        Args:
            x_t: Latents (n, d), as `encode` gives them. For plain vectors they are your own columns.
            t: One time, or one for each point, (n,). 0 is the source. Errors grow towards both ends.
            condition: As in `sample`.

        Returns:
            The gradients, in the type and shape of `x_t`.
        """
        densities.check_has_drift(self._model, "drift")
        sampling = SamplingOptions.checked(self._model, "forward", condition=condition)
        return densities.scores(sampling, read_for(self._model.latent_space, x_t, "x_t"), t)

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

        The arguments are as in `sample`, but one `condition` applies to all inputs.

        Returns:
            A module that maps a batch of floats in your units: vectors (n, d), or images (n, c, h, w), on
                [0, 1] for a model of 8-bit ones. A table's categories follow its numbers, each as the index
                of its level in sorted order. Its weights are frozen copies. Any noise comes from torch's
                global generator.
        """
        sampling = SamplingOptions.checked(
            self._model,
            direction,
            steps=steps,
            seed=0,
            similarity=similarity,
            deterministic=deterministic,
            keep_bounds=keep_bounds,
            condition=condition,
        )
        return Translator(sampling)

    def sde(self, direction: str = "forward", *, condition: Any = None) -> SDE:
        """Return one direction as an SDE for `torchsde.sdeint`, to be integrated from 0 to 1.

        `direction` and `condition` are as in `sample`. torchsde's time only increases, so the backward SDE's
        time 0 is the target.

        Returns:
            An SDE whose states are the latents of `encode`, (n, d).
        """
        densities.check_has_drift(self._model, "SDE")
        return densities.as_sde(SamplingOptions.checked(self._model, direction, condition=condition).of(None))

    def save(self, path: str | os.PathLike[str], *, half: bool = False) -> None:
        """Write both directions, the settings and the data's description to the safetensors file `path`.

        With `half`, the networks' weights are rounded to 16 bits, which about halves the file.
        """
        model_file.save(self._model, Path(path).expanduser(), half)

    def export(self, folder: str | os.PathLike[str], *, half: bool = False) -> None:
        """Write a new `folder` with the model and a card to fill in, ready to upload to Hugging Face.

        `half` is as in `save`.
        """
        hub.export(self._model, Path(folder).expanduser(), half)
