"""The time of each way to use a trained model, on small and large inputs. Needs the extra `onnx`."""

import argparse
import tempfile
import timeit
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image
from reporting import add_arguments, cost, publish

import ipmf

ROOT = Path(__file__).parents[1]
ROWS, SCORED, PHOTOS, LARGE = 1_000_000, 2000, 32, (4000, 3000)


def seconds(work):
    """A call of under a second is repeated, so that what it loads at first does not count."""
    first = timeit.timeit(work, number=1)
    return first if first > 1 else min(timeit.repeat(work, number=1, repeat=3))


def through_onnx(model, x, folder):
    cost("-m", "ipmf", "export", model, "--out", file := folder / f"{len(x)}.onnx")
    session = onnxruntime.InferenceSession(file)
    return seconds(lambda: session.run(None, {"x": x}))


def of_rows(model, folder):
    bridge = ipmf.load(model)
    x = np.random.default_rng(0).standard_normal((ROWS, *bridge._model.space.shape), np.float32)
    np.savetxt(folder / "rows.csv", some := x[: ROWS // 10], "%.4f", ",")
    yield "1 row", "sample", seconds(lambda: bridge.sample(x[:1]))
    yield f"{ROWS:,} rows", "sample", seconds(lambda: bridge.sample(x))
    name = f"{len(some):,} rows"
    yield name, "4 draws", seconds(lambda: bridge.sample(some, draws=4))
    yield name, "deterministic", seconds(lambda: bridge.sample(some, deterministic=True))
    yield name, "trajectory", seconds(lambda: bridge.trajectory(some))
    yield name, "ONNX", through_onnx(model, some, folder)
    yield name, "command, on a CSV", command(model, folder / "rows.csv", folder / "out.csv")[0]
    real = bridge.sample(x[-SCORED:])
    yield f"{SCORED:,} rows", "evaluate", seconds(lambda: ipmf.evaluate(bridge, x[:SCORED], real))


def of_photos(model, folder):
    bridge, photo = ipmf.load(model), Image.open(ROOT / "examples" / "landscape.jpg")
    small, name = photo.resize((256, 256)), f"{PHOTOS} photos"
    (folder / "small").mkdir()
    for index in range(PHOTOS):
        small.save(folder / "small" / f"{index}.jpg")
    photo.resize(LARGE).save(folder / "large.jpg")
    yield "1 photo", "sample", seconds(lambda: bridge.sample(small))
    yield "1 photo", "4 draws", seconds(lambda: bridge.sample(small, draws=4))
    yield "1 photo", "deterministic", seconds(lambda: bridge.sample(small, deterministic=True))
    yield "1 photo", "command", command(model, folder / "small" / "0.jpg", folder / "one.jpg")[0]
    yield name, "sample", seconds(lambda: bridge.sample(folder / "small"))
    yield name, "command", command(model, folder / "small", folder / "out")[0]
    yield (
        name,
        "evaluate",
        seconds(lambda: ipmf.evaluate(bridge, *[folder / "small"] * 2, max_points=PHOTOS // 2)),
    )
    time, megabytes = command(model, folder / "large.jpg", folder / "out.jpg")
    yield "{} x {} px".format(*LARGE), f"command, in {megabytes:,.0f} MB", time


def command(model, source, out):
    return cost("-m", "ipmf", "translate", model, source, "--out", out)


def main():
    parser = add_arguments(argparse.ArgumentParser(description=__doc__), seeds=())
    parser.add_argument("vectors", type=Path, help="a model of rows of numbers")
    parser.add_argument("photos", type=Path, help="a model of RGB photos")
    args = parser.parse_args()
    rows = [("none", "ipmf --help", cost("-m", "ipmf", "--help")[0])]
    with tempfile.TemporaryDirectory() as folder:
        rows += [*of_rows(args.vectors, Path(folder)), *of_photos(args.photos, Path(folder))]
    publish(args, "interfaces", ["input", "through", "seconds"], rows)


if __name__ == "__main__":
    main()
