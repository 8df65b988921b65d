"""Three initial couplings converge to one bridge from sneakers to ankle boots, beside POT's plan."""

from pathlib import Path

import numpy as np
import torch

from ipmf.bridge import Bridge
from ipmf.demos.report import publish
from ipmf.demos.shoes import as_states, load_shoes
from ipmf.evaluation import figures
from ipmf.evaluation.figures import image_rows
from ipmf.evaluation.metrics import energy_distance, transport_cost
from ipmf.exact.discrete import MAX_POINTS, entropic_plan
from ipmf.noise import keyed_noise
from ipmf.starts import CLASSICAL_STARTS
from ipmf.storage import atomic
from ipmf.study.results import tradeoff

EPSILON = 1.0
_CURVES = ("transport cost", "marginal error", "distance between starts")
_REDRAWN = "two draws of one bridge"


def run(out: Path, minutes: float) -> str:
    shoes = load_shoes()
    sneakers, boots, x = shoes["sneakers"], shoes["boots"], shoes["test_sneakers"]
    study = tradeoff(
        sneakers, boots, starts=CLASSICAL_STARTS, epsilons=EPSILON, minutes=minutes, out=out / "study"
    )
    encode = study.bridge.encode
    z, real = torch.from_numpy(encode(x)), torch.from_numpy(encode(shoes["test_boots"], "backward"))
    plan = entropic_plan(encode(sneakers[:MAX_POINTS]), encode(boots[:MAX_POINTS], "backward"), EPSILON)
    paths = {
        start: [each for (series, _), each in study.models.items() if series == start]
        for start in CLASSICAL_STARTS
    }
    ends = {start: [_transport(bridge, z) for bridge in path] for start, path in paths.items()}

    figure, (panels,) = figures.panels(1, len(_CURVES))
    rows = []
    for (start, path), colour in zip(paths.items(), figures.PALETTE, strict=False):
        others = [each[-1] for other, each in ends.items() if other != start]
        iterations = [len(bridge.history) - 1 for bridge in path]
        found = [
            (
                transport_cost(z, y),
                energy_distance(y, real),
                float(np.mean([transport_cost(y, each) for each in others])),
            )
            for y in ends[start]
        ]
        for panel, name, curve in zip(panels, _CURVES, zip(*found, strict=True), strict=True):
            panel.plot(iterations, curve, "o-", color=colour, ms=4, label=start)
            panel.set(title=name, xlabel="iteration")
        rows += [[start, iterations[index], *found[index]] for index in (0, -1)]
    panels[0].axhline(plan.transport_cost, color="black", ls=":", label="POT's plan")
    panels[0].legend(frameon=False)
    redrawn = np.mean(
        [transport_cost(ends[start][-1], _transport(paths[start][-1], z, 1)) for start in paths]
    )
    line = panels[2].axhline(redrawn, color="black", ls=":", label=_REDRAWN)
    panels[2].legend(handles=[line], frameon=False)
    panels[2].set_ylim(bottom=0)
    rows += [["POT's plan", "", plan.transport_cost, "", ""], [_REDRAWN, "", "", "", float(redrawn)]]

    shown = [x, *(path[index].sample(x[:12], seed=0) for index in (0, -1) for path in paths.values())]
    atomic.write(out / "starts.png", image_rows([*map(as_states, shown)]))
    title = f"Unseen sneakers to boots, in the encoder's latents, at epsilon = {EPSILON:g}."
    return (
        f"{publish(out, title, ['start', 'iteration', *_CURVES], rows, figure)}\n"
        f"Picture: {out / 'starts.png'}\n"
        f"Its rows are the sneakers, the first fits from {', '.join(paths)}, and then their last iterations."
    )


@torch.no_grad()
def _transport(bridge: Bridge, z: torch.Tensor, seed: int = 0) -> torch.Tensor:
    """Transport latents. One seed gives every bridge the same noise, so that equal bridges agree."""
    model, space = bridge._model, bridge._model.latent_space
    return space.to_units(model.simulate(space.from_units(z), 0, keyed_noise(seed, [0], len(z))).cpu())
