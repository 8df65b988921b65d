"""Both directions' networks and all that is needed to run them, on states. See `Bridge` for data."""

import copy
import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle
from typing import Any, cast

import torch
from torch import Tensor, nn

from ipmf import codec
from ipmf.codec import Codec, CodecConfig, Decoder
from ipmf.core import BrownianBridge, flow, simulate
from ipmf.core.process import Process
from ipmf.core.simulation import whole_steps
from ipmf.dial import Dial, check_similarity
from ipmf.errors import InputError, check_choice
from ipmf.hardware import rows_per_call
from ipmf.nn import registry
from ipmf.nn.endpoint import BareEndpoint, Endpoint, Moments, Wiring
from ipmf.nn.layers import conditioned, for_each_row
from ipmf.nn.linear_drift import LinearDrift
from ipmf.nn.potential import Potential, blank
from ipmf.nn.potential_endpoint import PotentialEndpoint
from ipmf.nn.tiling import tiled
from ipmf.noise import Noise, keyed_noise
from ipmf.solvers import Solver
from ipmf.spaces.base import Space
from ipmf.spaces.conditions import Conditions

_LOOSE_REACH = 0.15

DIRECTIONS = ("forward", "backward")
"""A direction's index is also that of the side it leaves from, its `origin`: 0 source, 1 target."""


def origin_of(direction: str) -> int:
    check_choice("direction", direction, DIRECTIONS)
    return DIRECTIONS.index(direction)


def in_batches(x: Tensor, condition: Tensor | None, size: int) -> Iterator[tuple[Tensor, Tensor | None]]:
    """Split states into batches of `size`, each with the codes of its conditions."""
    for first in range(0, len(x), size):
        yield x[first : first + size], None if condition is None else condition[first : first + size]


@dataclass
class Model:
    space: Space
    epsilon: float
    """In the user's units."""
    solver: Solver
    network_config: registry.NetworkConfig | None
    """None for a network of the user's own."""
    steps: int
    sampler: str
    settings: dict[str, Any]
    history: list[dict[str, Any]] = field(default_factory=list)
    """Held-out measurements after the first fit and after each iteration."""
    directions: nn.ModuleList = field(default_factory=nn.ModuleList)
    dial: Dial | None = None
    kept_iteration: int | None = None
    """The iteration that the weights are from, where a run has chosen its best."""
    untrained: list[str] = field(default_factory=list)
    """The directions whose first fit had not ended when the run was stopped."""
    whole: bool = False
    """Whether states go through the network whole, however large."""
    conditions: Conditions | None = None
    weighted: bool = False
    """Whether its samples had unequal masses."""
    codec_config: CodecConfig | None = None
    """None where the bridge moves the states themselves."""
    codec: Codec | None = None
    reach: float = 1.0
    """How far the codec changes what the bridge does not move. The dial moves it."""

    @property
    def bridge_space(self) -> Space:
        """What the directions move: an encoder's coordinates, or else the states of `space`."""
        return codec.coordinates(self.codec_config) if self.codec_config else self.space

    @property
    def parts(self) -> nn.ModuleList:
        """All that has weights."""
        return nn.ModuleList([self.directions, *([self.codec] if self.codec else [])])

    @property
    def is_bare(self) -> bool:
        """Whether its networks were trained elsewhere, and predict the far end with no preconditioning."""
        return isinstance(self.endpoint(0), BareEndpoint)

    def build(
        self, moments: Sequence[Moments], own: Sequence[nn.Module] = (), kind: type[Endpoint] = Endpoint
    ) -> None:
        """Make the parts. The networks follow the configuration, or else are copies of the user's `own`."""
        space, latent, templates = self.bridge_space, self.solver.takes_latent, cycle(own)
        shape = space.shape

        def make() -> nn.Module:
            if self.network_config is None:
                return copy.deepcopy(next(templates)).float()
            return conditioned(registry.build(self.network_config, shape, latent), self.condition_size)

        for origin, (inner, time_shift) in enumerate(self.solver.networks(make)):
            latent_map = self.network_config is not None and getattr(inner, "latent_map", False)
            latent_size = registry.latent_size(shape, space.pixels) * latent
            wiring = Wiring(latent_size, time_shift, self.settings["precondition"], latent_map)
            self.directions.append(kind(inner, moments[origin], moments[1 - origin], self.reference, wiring))
        if self.settings.get("calibrate"):  # Kept inside a direction, it is saved and moved with it.
            for module in self.directions:
                module.add_module("tilt", LinearDrift(math.prod(shape)))
        if self.codec_config:
            self.codec = Codec(self.codec_config, self.space, self.condition_size).requires_grad_(False)
        self.parts.eval()

    def put_potential(self, origin: int, potential: Potential, gate: float) -> None:
        """From now on, that direction's network only corrects it."""
        self.directions[origin] = PotentialEndpoint(self.endpoint(origin), potential, gate)

    def blank_potentials(self, components: Sequence[int]) -> None:
        """Make room for saved potentials with so many components in each direction; 0 is for none."""
        for origin, count in enumerate(components):
            if count:
                self.put_potential(
                    origin, blank(count, math.prod(self.bridge_space.shape), self.state_epsilon), 0.0
                )

    @property
    def on_potentials(self) -> dict[int, PotentialEndpoint]:
        """The directions that have one, by origin."""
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
        """The tensors themselves, by name. A network that both directions share is listed under forward."""
        named: dict[int, tuple[str, Tensor]] = {}
        for direction, module in zip(DIRECTIONS, self.directions, strict=True):
            for name, tensor in module.state_dict(prefix=f"{direction}.", keep_vars=True).items():
                named.setdefault(id(tensor), (name, tensor.detach()))
        return dict(named.values()) | (self.codec.state_dict() if self.codec else {})

    def checksum(self) -> str:
        """Identifies its weights."""
        digest = hashlib.blake2b(digest_size=8)
        for tensor in self.weights().values():
            digest.update(tensor.cpu().double().numpy().tobytes())
        return digest.hexdigest()

    def put_weights(self, tensors: Mapping[str, Tensor]) -> None:
        """Raises a KeyError if `tensors` lacks one of the right name and shape."""
        for name, weight in self.weights().items():
            if tensors[name].shape != weight.shape:
                raise KeyError(name)
            weight.copy_(tensors[name])

    def at(self, similarity: float | None, origin: int) -> "Model":
        """This model, with the direction that leaves from `origin` set to a position of the dial."""
        if similarity is None:
            return self
        check_similarity(similarity)
        if self.dial is None:
            raise InputError(
                "This model has no similarity dial. To get one, run `ipmf tradeoff SOURCE TARGET --out RUN` "
                "(with --init MODEL --dial-only to keep this model), and translate with RUN."
            )
        return self.changed(self.dial, self.dial.amounts(float(similarity), origin))

    @property
    def condition_size(self) -> int:
        return self.conditions.size if self.conditions else 0

    def features(self, condition: Tensor | None) -> Tensor | None:
        """Turn the codes of conditions into what the networks are shown."""
        if condition is None or not self.conditions:
            return None
        return self.conditions.features(condition.to(self.device))

    def changed(self, dial: Dial, amounts: list[float]) -> "Model":
        loose, close = amounts
        reach = max(0, 1 + _LOOSE_REACH * loose - close)
        model = replace(self, directions=copy.deepcopy(self.directions), dial=None, reach=reach)
        dial.apply(model.weights(), amounts)
        return model

    def with_weights(self, weights: Mapping[str, Tensor], iteration: int | None) -> "Model":
        """A copy with the directions of that iteration; or this model, if there is none."""
        if iteration is None:
            return self
        model = replace(self, directions=copy.deepcopy(self.directions), kept_iteration=iteration)
        model.put_weights(model.weights() | dict(weights))
        return model

    def endpoint(self, origin: int) -> Endpoint:
        return cast(Endpoint, self.directions[origin])

    def process(self, origin: int, condition: Tensor | None = None) -> Process:
        """One direction's SDE. Here and below, `condition` holds a code for each state, or one for all."""
        endpoint, based, space = self.endpoint(origin), self.on_potentials.get(origin), self.bridge_space
        learnt, features = based.correction if based else endpoint, self.features(condition)

        def network(x: Tensor, t: Tensor, *latent: Tensor) -> Tensor:
            x_1 = learnt(x, t, *latent, condition=features)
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
        """States of `space` as those of `bridge_space`."""
        return self.codec.encode(x.to(self.device), side) if self.codec else x

    def decoder(
        self, x: Tensor, end: Tensor, origin: int, noise: Noise, condition: Tensor | None = None
    ) -> Decoder:
        """The way back to `space`, for the states `x` that the bridge has carried to `end`."""
        if not self.codec:
            return lambda z, t: z
        given = for_each_row(self.features(condition), end)
        return self.codec.decoder(x.to(self.device), end, origin, noise, self.reach, self.whole, **given)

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
        """Carry states of `bridge_space` to the far end, from side `origin` or `since` along the way."""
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
        """Where states are after each of those times, with no noise.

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
