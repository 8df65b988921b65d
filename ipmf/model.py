"""Both directions' networks and all that runs them. A model works on states, and `Bridge` on users' data."""

import copy
import hashlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle
from typing import Any, cast

import torch
from torch import Tensor, nn

from ipmf import codec, dial
from ipmf.codec import Codec, CodecConfig, Decoder
from ipmf.core import BrownianBridge, flow, simulate
from ipmf.core.process import Process
from ipmf.core.simulation import whole_steps
from ipmf.correction import Correction, delivered
from ipmf.encoders import External
from ipmf.errors import InputError, check_choice
from ipmf.hardware import rows_per_call
from ipmf.nn import registry
from ipmf.nn.endpoint import BareEndpoint, Endpoint, Moments, Wiring
from ipmf.nn.layers import conditioned, for_each_row
from ipmf.nn.linear_drift import LinearDrift
from ipmf.nn.mlp import MLP
from ipmf.nn.potential import Potential, blank
from ipmf.nn.potential_endpoint import PotentialEndpoint
from ipmf.nn.spectral import SpectralPotential
from ipmf.nn.tiling import tiled
from ipmf.noise import Noise, keyed_noise
from ipmf.solvers import Solver
from ipmf.spaces.base import Space
from ipmf.spaces.conditions import Conditions
from ipmf.spaces.vectors import VectorSpace

DIRECTIONS = ("forward", "backward")
"""A direction's index is also that of the side it leaves from, its `origin`: 0 source, 1 target."""


def origin_of(direction: str) -> int:
    check_choice("direction", direction, DIRECTIONS)
    return DIRECTIONS.index(direction)


def in_batches(x: Tensor, condition: Tensor | None, size: int) -> Iterator[tuple[Tensor, Tensor | None]]:
    """Split states into batches of `size`, each with the codes of its conditions."""
    for first in range(0, len(x), size):
        yield x[first : first + size], None if condition is None else condition[first : first + size]


def network_weights(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Select the weights that are trained by gradient descent."""
    learnt = {name: each for name, each in weights.items() if ".network." in name or name.endswith(".gate")}
    return {name: each for name, each in learnt.items() if each.is_floating_point()}


@dataclass
class Model:
    space: Space
    epsilon: float
    """The reference process's variance, in the user's units."""
    solver: Solver
    network_config: registry.NetworkConfig | None
    """The networks' configuration, or None for a network of the user's own."""
    steps: int
    sampler: str
    settings: dict[str, Any]
    history: list[dict[str, Any]] = field(default_factory=list)
    """Held-out measurements after the first fit and after each iteration."""
    directions: nn.ModuleList = field(default_factory=nn.ModuleList)
    rungs: list["Model"] = field(default_factory=list)
    """The dial's looser bridges, each a model of `bridge_space` alone."""
    own_dial: Callable[["Model", float, int], "Model"] | None = None
    """What takes the place of `at`, in a model of format 1 or 2 with a dial."""
    kept_iteration: int | None = None
    """The iteration that the weights come from, if a run has chosen its best."""
    untrained: list[str] = field(default_factory=list)
    """The directions whose first fit had not ended when the run was stopped."""
    whole: bool = False
    """Whether states go through the network untiled, however large."""
    conditions: Conditions | None = None
    weighted: bool = False
    """Whether the training samples had unequal masses."""
    codec_config: CodecConfig | None = None
    """The encoder's and refiners' configuration, or None if the bridge moves the states themselves."""
    codec: Codec | None = None
    reach: float = 1.0
    """The share of the way that the dial lets the coordinates go."""
    due: float = 1.0
    """The share that is still to come of the change in what an encoder leaves out."""
    corrections: list[Correction] = field(default_factory=list)
    """For a table, the correction of what arrives at each side. It stays on the CPU, in float64."""

    @property
    def bridge_space(self) -> Space:
        """The space that the bridge moves in: an encoder's coordinates, or else the states of `space`."""
        return codec.coordinates(self.space, self.codec_config)

    @property
    def parts(self) -> nn.ModuleList:
        """The modules that hold weights: the directions, and the codec if there is one."""
        return nn.ModuleList([self.directions, *([self.codec] if self.codec else [])])

    @property
    def external(self) -> External | None:
        """Its encoder, if that was trained elsewhere."""
        return self.codec.encoder if self.codec and isinstance(self.codec.encoder, External) else None

    @property
    def is_bare(self) -> bool:
        """Whether its networks were trained elsewhere, and predict the far end with no preconditioning."""
        return isinstance(self.endpoint(0), BareEndpoint)

    def build(
        self, moments: Sequence[Moments], own: Sequence[nn.Module] = (), kind: type[Endpoint] = Endpoint
    ) -> None:
        """Build the directions and the codec. Networks follow `network_config`, or are copies of `own`."""
        space, latent, templates = self.bridge_space, self.solver.takes_latent, cycle(own)
        shape = space.shape

        def make() -> nn.Module:
            if self.network_config is None:
                return copy.deepcopy(next(templates)).float()
            return conditioned(registry.build(self.network_config, shape, latent), self.condition_size)

        for origin, (inner, time_shift) in enumerate(self.solver.networks(make)):
            latent_map = self.network_config is not None and getattr(inner, "latent_map", False)
            latent_size = registry.latent_size(shape, space.on_grid) * latent
            wiring = Wiring(latent_size, time_shift, self.settings["precondition"], latent_map)
            self.directions.append(kind(inner, moments[origin], moments[1 - origin], self.reference, wiring))
        if self.settings.get("calibrate"):  # As part of a direction, the drift is saved and moved with it.
            for module in self.directions:
                module.add_module("tilt", LinearDrift(math.prod(shape)))
        if self.codec_config:
            self.codec = Codec(self.codec_config, self.space, self.condition_size).requires_grad_(False)
        self.parts.eval()

    def put_potential(self, origin: int, potential: Potential, gate: float) -> None:
        """Give a direction a potential, which its network from now on only corrects."""
        self.directions[origin] = PotentialEndpoint(self.endpoint(origin), potential, gate)

    def blank_potentials(self, components: Sequence[int]) -> None:
        """Add blank potentials to load weights into, with `components` for each direction; 0 means none."""
        space, epsilon = self.bridge_space, self.state_epsilon
        for origin, count in enumerate(components):
            if count and space.on_grid:
                self.put_potential(origin, SpectralPotential(space.shape, epsilon), 0.0)
            elif count:
                self.put_potential(origin, blank(count, math.prod(space.shape), epsilon), 0.0)

    @property
    def on_potentials(self) -> dict[int, PotentialEndpoint]:
        """The directions that have a potential, by origin."""
        return {
            origin: each for origin, each in enumerate(self.directions) if isinstance(each, PotentialEndpoint)
        }

    @property
    def components(self) -> list[int]:
        found = self.on_potentials
        return [len(found[origin].potential.means) if origin in found else 0 for origin in (0, 1)]

    @property
    def shares_network(self) -> bool:
        return self.endpoint(0).network is self.endpoint(1).network

    @property
    def state_epsilon(self) -> float:
        return self.epsilon / self.bridge_space.scale**2

    @property
    def reference(self) -> BrownianBridge:
        """The reference process, on the states that the bridge moves."""
        return BrownianBridge(self.state_epsilon)

    @property
    def device(self) -> torch.device:
        return self.endpoint(0).mean_0.device

    @property
    def weight_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parts.parameters())

    def weights(self) -> dict[str, Tensor]:
        """Return the weights by name, uncopied. A network that both directions share is under forward."""
        named: dict[int, tuple[str, Tensor]] = {}
        for direction, module in zip(DIRECTIONS, self.directions, strict=True):
            for name, tensor in module.state_dict(prefix=f"{direction}.", keep_vars=True).items():
                named.setdefault(id(tensor), (name, tensor.detach()))
        return dict(named.values()) | (self.codec.state_dict() if self.codec else {})

    def checksum(self) -> str:
        """Return a hash of the weights."""
        digest = hashlib.blake2b(digest_size=8)
        for tensor in self.weights().values():
            digest.update(tensor.cpu().double().numpy().tobytes())
        return digest.hexdigest()

    def put_weights(self, tensors: Mapping[str, Tensor]) -> None:
        """Copy `tensors` into the weights. Raises a KeyError if one is missing or has the wrong shape."""
        for name, weight in self.weights().items():
            if tensors[name].shape != weight.shape:
                raise KeyError(name)
            weight.copy_(tensors[name])

    def at(self, similarity: float | None, origin: int) -> "Model":
        """Return the model with the dial set to `similarity`, for the direction that leaves `origin`."""
        if similarity is None:
            return self
        similarity = dial.checked(similarity)
        if self.own_dial:
            return self.own_dial(self, similarity, origin)
        rung = dial.rung_at(similarity)
        if self.space.from_noise:
            raise InputError("This model generates from noise, so it has no similarity dial. Leave it out.")
        if not self.rungs and (rung or not self.space.pixels):
            raise InputError(
                f"This model has no similarity dial{' below 0.5' * self.space.pixels}. Repeat the training "
                "with --dial, or run `ipmf tradeoff SOURCE TARGET --init MODEL --dial-only --out RUN`."
            )
        bridge = [self, *self.rungs][rung]
        return replace(
            self,
            epsilon=bridge.epsilon,
            directions=bridge.directions,
            settings=bridge.settings,
            rungs=[],
            reach=dial.reach_at(similarity),
        )

    @property
    def condition_size(self) -> int:
        return self.conditions.size if self.conditions else 0

    def features(self, condition: Tensor | None) -> Tensor | None:
        """Turn the codes of conditions into the features that the networks take."""
        if condition is None or not self.conditions:
            return None
        return self.conditions.features(condition.to(self.device))

    def with_weights(self, weights: Mapping[str, Tensor], iteration: int | None) -> "Model":
        """Return a copy with the `weights` of `iteration`, or this model if `iteration` is None."""
        if iteration is None:
            return self
        model = replace(self, directions=copy.deepcopy(self.directions), kept_iteration=iteration)
        model.put_weights(model.weights() | dict(weights))
        return model

    def endpoint(self, origin: int) -> Endpoint:
        return cast(Endpoint, self.directions[origin])

    def process(self, origin: int, condition: Tensor | None = None) -> Process:
        """Return one direction's SDE. Here and below, `condition` has a code per state, or one for all."""
        endpoint, based, space = self.endpoint(origin), self.on_potentials.get(origin), self.bridge_space
        learnt, features = based.correction if based else endpoint, self.features(condition)

        def network(x: Tensor, t: Tensor, *latent: Tensor) -> Tensor:
            # All rows share one time, and embedding it for each would double a small MLP's work.
            time = t[:1] if type(endpoint.network) is MLP and features is None else t
            x_1 = learnt(x, time, *latent, condition=features)
            return x_1 + self.linear_drift(origin)(x, t) if self.settings.get("calibrate") else x_1

        return Process(
            tiled(network, space.tile) if space.tile and not self.whole else network,
            endpoint.reference,
            bounded=space.pixels and not (origin == 1 and space.from_noise),
            latents=endpoint.latents,
            potential=based.potential if based else None,
        )

    def linear_drift(self, origin: int) -> LinearDrift:
        return cast(LinearDrift, self.directions[origin].tilt)

    def encode(self, x: Tensor, side: int) -> Tensor:
        """Map states of `space` to states of `bridge_space`."""
        return self.codec.encode(x.to(self.device), side) if self.codec else x

    def decoder(
        self, x: Tensor, end: Tensor, origin: int, noise: Noise, condition: Tensor | None = None
    ) -> Decoder:
        """Return the decoder back to `space`, for states `x` that the bridge has carried to `end`."""
        start = self.encode(x, origin).to(end) if self.reach < 1 else None

        def stopped(z: Tensor) -> Tensor:
            return z if start is None else start.lerp(z, self.reach)

        if not self.codec:
            return lambda z, t: stopped(z)
        given, x = for_each_row(self.features(condition), end), x.to(self.device)
        decode = self.codec.decoder(
            x, stopped(end), origin, noise, self.reach * self.due, self.whole, **given
        )
        return lambda z, t: decode(stopped(z), t)

    def delivered(self, states: Tensor, side: int) -> Tensor:
        """Turn the states of a table that arrive at `side` into valid rows, in the user's units."""
        correction = self.corrections[side] if self.corrections else None
        return delivered(cast(VectorSpace, self.space), correction, states, side)

    def translate(
        self, x: Tensor, origin: int, noise: Noise, steps: int | None = None, condition: Tensor | None = None
    ) -> Tensor:
        """Encode, `simulate` and decode."""
        end = self.simulate(self.encode(x, origin), origin, noise, steps, condition=condition)
        return self.decoder(x, end, origin, noise, condition)(end, 1)

    def simulate(
        self,
        x: Tensor,
        origin: int,
        noise: Noise,
        steps: int | None = None,
        sampler: str | None = None,
        since: float = 0.0,
        condition: Tensor | None = None,
    ) -> Tensor:
        """Carry states of `bridge_space` from side `origin` to the far end, starting at time `since`."""
        based = self.on_potentials.get(origin)
        if based and sampler is None and based.is_alone:
            return based.potential.sample(x.to(self.device), noise, since)
        process, steps = (
            self.process(origin, condition).since(since),
            steps or whole_steps(self.steps, sampler),
        )
        x, sampler = x.to(self.device), sampler or self.sampler
        return simulate(
            process, x, process.reference, steps, sampler=sampler, noise=noise, differentiable=True
        )

    def flow(
        self,
        x: Tensor,
        origin: int,
        steps: int | None,
        elapsed: Sequence[float],
        since: float = 0.0,
        condition: Tensor | None = None,
    ) -> list[Tensor]:
        """Follow the probability-flow ODE, and return the states after each of the `elapsed` times.

        Networks that draw from a latent have no ODE. They run with all noise at zero, on a straight path.
        """
        x = x.to(self.device)
        if self.endpoint(origin).draws:
            end = self.simulate(x, origin, torch.zeros_like, steps, condition=condition)
            return [end if t == 1 else x.lerp(end, t) for t in elapsed]
        ahead, back = (self.process(side, condition) for side in (origin, 1 - origin))
        return flow.probability_flow(ahead, back, x, steps or flow.CALLS, elapsed, since)

    @torch.no_grad()
    def carry(self, x: Tensor, origin: int, seed: int, condition: Tensor | None = None) -> Tensor:
        """`translate` any number of states with seeded noise, and bring them back to the CPU."""
        ends = []
        for index, (part, codes) in enumerate(in_batches(x, condition, rows_per_call(x.shape[1:]))):
            noise = keyed_noise(seed, [(origin, index)], len(part))
            ends.append(self.translate(part, origin, noise, condition=codes).cpu())
        return torch.cat(ends)
