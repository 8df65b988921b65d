"""The score against the minutes of training, beside torchcfm and a closed form. Also draws the curves.

ipmf has a run of each length. torchcfm has one run, which is scored at each length as it trains on.
"""

import argparse
import time
from pathlib import Path

import reporting
import torch
from contenders import by_torchcfm, latents_of, with_gaussian_map, with_map
from digit_judge import DigitJudge
from matplotlib.figure import Figure
from mixtures import SAMPLES
from photos import MOST_REFERENCES, MOST_TESTED, read, read_as_target
from torchvision.utils import save_image

import ipmf
from ipmf.evaluation.metrics import frechet_distance, mse
from ipmf.exact.mixtures import Mixtures
from ipmf.gaussians import GaussianBridge
from ipmf.images.features import choose_features
from ipmf.images.pixels import structure

DIMENSION, INPUTS, SHOWN = 64, 40, 16


class PhotoJudge:
    figures = {"DINOv2 distance": ".0f", "read as target": ".2f", "edges": ".2f", "MSE": ".3f"}  # noqa: RUF012

    def __init__(self, name, sides):
        space = argparse.Namespace(shape=sides[0].shape[1:])
        self.features = choose_features(space, name, torch.device("cpu"))
        self.real = [self.features(2 * side[:MOST_REFERENCES] - 1) for side in sides]

    def __call__(self, x, y):
        found = self.features(2 * y - 1)
        realism = frechet_distance(found, self.real[1]), read_as_target(found, *self.real)
        return *realism, structure(x, y), mse(2 * x, 2 * y)


class BridgeClock(ipmf.Callback):
    """Counts the minutes of a run's IPMF iterations, with their first fit."""

    def __init__(self):
        self.began = None

    def on_step(self, state):
        if self.began is None and state.stage == "bridge":
            self.began = time.monotonic()

    def on_iteration_end(self, state):
        self.minutes = (time.monotonic() - self.began) / 60


def by_ipmf(*sides, **settings):
    """Return the model, and the minutes that it really took. Like torchcfm, it trains on the CPU."""
    began = time.monotonic()
    return ipmf.fit(*sides, seed=0, device="cpu", **settings), (time.monotonic() - began) / 60


def of_pictures(args):
    """Return the figures' formats, and rows of (method, minutes, figures) that are made as they are taken."""
    folders = [args.folder / name for name in ("trainA", "trainB", "testA", "testB")]
    *sides, x, real = (read(sorted(folder.iterdir())) for folder in folders)
    if args.out:
        args.out.mkdir(parents=True, exist_ok=True)
    if args.task == "digits":
        judge = DigitJudge(args.mnist, sides[1])
    else:
        judge, x = PhotoJudge(args.features, sides), x[:MOST_TESTED]

    def outputs():
        yield "copying", None, x
        yield "unrelated real pictures", None, real[torch.arange(len(x)) % len(real)]
        for length in args.minutes:
            bridge, minutes = by_ipmf(*folders[:2], minutes=length, callbacks=[clock := BridgeClock()])
            if args.out:
                bridge.save(args.out / f"{args.task}-{length:g}.safetensors")
            yield "ipmf", minutes, bridge.sample(x, seed=0)
            yield (
                "Gaussian map in ipmf's latents",
                minutes,
                with_gaussian_map(bridge, sides).sample(x, seed=0),
            )
            ends = latents_of(bridge, sides)
            for _, cfm in by_torchcfm(*ends, bridge._model.state_epsilon, [clock.minutes]):
                yield (
                    "torchcfm in ipmf's latents",
                    minutes,
                    with_map(bridge, [cfm.sample]).sample(x, seed=0),
                )
        for minutes, cfm in by_torchcfm(*sides, None, args.minutes + args.longer):
            yield "torchcfm in pixels", minutes, cfm.sample(x)

    def rows():
        for name, minutes, y in outputs():
            saved = (255 * y.clamp(0, 1)).round() / 255
            if args.out:
                save_image(saved[:SHOWN], args.out / f"{name} {minutes or 0:.0f}.png", nrow=SHOWN)
            yield name, minutes, judge(x, saved)

    return judge.figures, rows()


def of_mixtures(args):
    torch.manual_seed(0)  # For the closed form's noise.
    truth = Mixtures(DIMENSION, 1.0)
    sides = truth.sample_source(SAMPLES, 0), truth.sample_target(SAMPLES, 0)

    ends = [*map(torch.tensor, sides)]

    def maps():
        yield "the true sampler", None, lambda x: truth.translate(x, 0)
        closed = GaussianBridge.between(ends, [torch.ones(SAMPLES, 1)] * 2, truth.epsilon)
        yield (
            "Gaussian bridge",
            None,
            lambda x: closed.sample(torch.tensor(x).float(), torch.ones(1, 1), torch.randn(x.shape)),
        )
        for length in args.minutes:
            bridge, minutes = by_ipmf(*sides, epsilon=truth.epsilon, minutes=length)
            yield "ipmf", minutes, lambda x, bridge=bridge: bridge.sample(x, seed=0)
        for minutes, cfm in by_torchcfm(*sides, truth.epsilon, args.minutes + args.longer):
            yield "torchcfm", minutes, cfm.sample

    return {"cBW-UVP": ".2f"}, ((*each, [truth.cbw_uvp(carry, INPUTS)]) for *each, carry in maps())


def draw(rows, score, path):
    """Plot the first figure of each row. A method that takes no training is a level line."""
    axes, markers = Figure((7, 3.2), layout="constrained").subplots(), iter("os^vD")
    for index, name in enumerate(dict.fromkeys(name for name, _, _ in rows)):
        minutes, values = zip(
            *((length, figures[0]) for each, length, figures in rows if each == name), strict=True
        )
        if minutes[0] is None:
            axes.axhline(values[0], color=f"C{index}", linestyle=":", label=name)
        else:
            # Hollow markers of different shapes stay visible where methods score alike.
            axes.plot(minutes, values, marker=next(markers), fillstyle="none", color=f"C{index}", label=name)
    axes.set(xlabel="minutes of training", ylabel=f"{score}, lower is better", yscale="log", xlim=0)
    axes.figure.legend(loc="outside right upper", frameon=False, fontsize="small")
    axes.figure.savefig(path, dpi=110)


def main():
    parser = reporting.add_arguments(argparse.ArgumentParser(description=__doc__), seeds=())
    parser.add_argument("task", choices=["faces", "digits", "mixtures"])
    parser.add_argument("folder", type=Path, nargs="?", help="for pictures: trainA, trainB, testA and testB")
    parser.add_argument("--minutes", nargs="+", type=float, default=[1, 2, 5, 10], help="in rising order")
    parser.add_argument("--longer", nargs="+", type=float, default=[], help="further lengths for torchcfm")
    parser.add_argument("--features", default="facebook/dinov2-small@112", help="those that score faces")
    parser.add_argument(
        "--mnist", default="data", help="torchvision's root folder, for the digits' classifier"
    )
    parser.add_argument("--out", type=Path, help="a folder for ipmf's models, and some outputs of each row")
    args, rows, table = parser.parse_args(), [], []
    if (args.task == "mixtures") != (args.folder is None):
        parser.error("Faces and digits take a folder, and the mixtures none.")
    forms, found = of_pictures(args) if args.folder else of_mixtures(args)
    for name, minutes, figures in found:
        rows.append((name, minutes, [*map(float, figures)]))
        table.append([name, f"{minutes:.1f}" if minutes else "", *map(format, rows[-1][2], forms.values())])
        print(*table[-1], sep=" | ", flush=True)
    names = [name for name, _, _ in rows]
    table.sort(key=lambda row: names.index(row[0]))
    reporting.publish(args, f"time-{args.task}", ["", "minutes", *forms], table)
    if args.write:
        draw(rows, next(iter(forms)), reporting.PAGE.parent / "pictures" / f"time-{args.task}.png")


if __name__ == "__main__":
    main()
