"""Many draws, the deterministic map, and generation from noise, against exact answers."""

import anndata
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageSequence
from scipy.integrate import solve_ivp
from scipy.linalg import solve_continuous_lyapunov
from scipy.stats import ks_2samp
from support import PHOTO, TINY, bars, blobs, relative_error, scenes, squares, upright_share

import ipmf
from ipmf import InputError
from ipmf.core import BrownianBridge, Process
from ipmf.core.flow import probability_flow
from ipmf.exact import gaussian

SOURCE, TARGET, EPSILON = gaussian.Gaussian.random(3, 0), gaussian.Gaussian.random(3, 1), 0.5
COUPLING, X = gaussian.bridge(SOURCE, TARGET, EPSILON), SOURCE.sample(500, 9)


def law(coupling, t):
    """The mean of X_t, its covariance, and its covariance with X_1."""
    a, b, cross = coupling.source, coupling.target, coupling.source.covariance @ coupling.gain.T
    noise = EPSILON * np.eye(3)
    covariance = (1 - t) ** 2 * a.covariance + t**2 * b.covariance + t * (1 - t) * (cross + cross.T + noise)
    return (1 - t) * a.mean + t * b.mean, covariance, (1 - t) * cross + t * b.covariance


def exact_flow(x, until=1.0):
    """A Gaussian's centred points move by the symmetric A that solves A S + S A = dS/dt."""

    def slope(t, flat):
        change = (law(COUPLING, t + 1e-6)[1] - law(COUPLING, t - 1e-6)[1]) / 2e-6
        return (flat.reshape(3, 3) @ solve_continuous_lyapunov(law(COUPLING, t)[1], change)).ravel()

    gain = solve_ivp(slope, (0, until), np.eye(3).ravel(), rtol=1e-8, atol=1e-10).y[:, -1].reshape(3, 3)
    return (x - SOURCE.mean) @ gain + law(COUPLING, until)[0]


def exact_process(coupling):
    def predict(x, t):
        mean, covariance, cross = law(coupling, float(t[0]))
        return torch.from_numpy(
            coupling.target.mean + (x.numpy() - mean) @ np.linalg.solve(covariance, cross)
        )

    return Process(predict, BrownianBridge(EPSILON))


def test_the_flow_converges_at_second_order():
    ways = exact_process(COUPLING), exact_process(COUPLING.reversed())
    found = [probability_flow(*ways, torch.from_numpy(X), calls, [0.3, 1]) for calls in (16, 32)]
    coarse, fine = (relative_error(end.numpy(), exact_flow(X)) for _, end in found)
    assert 3 * fine < coarse < 0.02
    assert relative_error(found[1][0].numpy(), exact_flow(X, 0.3)) < 0.005


@pytest.fixture(
    scope="module",
    params=[
        {"iterations": 0, "first_steps": 5},
        {"iterations": 12, "potential": False, "calibrate": False, "held_out": 64, "first_steps": 200},
    ],
    ids=["potentials", "networks"],
)
def trained(request):
    sides = SOURCE.sample(30000, 0), TARGET.sample(30000, 1)
    return ipmf.fit(
        *sides, epsilon=EPSILON, precision="float32", device="cpu", progress=False, **request.param
    )


@pytest.mark.slow
def test_the_deterministic_map_is_the_exact_flow_and_returns(trained):
    bound = 0.03 if trained._model.on_potentials else 0.05  # The networks' own drifts are that far off.
    y, centre = trained.sample(X, deterministic=True), TARGET.mean
    np.testing.assert_array_equal(y, trained.sample(X, seed=5, deterministic=True))
    np.testing.assert_array_equal(y, trained.trajectory(X, deterministic=True)[-1])
    assert relative_error(y - centre, exact_flow(X) - centre) < bound
    back = trained.sample(y, "backward", deterministic=True)
    assert relative_error(back - SOURCE.mean, X - SOURCE.mean) < 0.02


@pytest.mark.slow
def test_draws_have_the_exact_conditional_variance(trained):
    draws = trained.sample(X[:100], draws=200, seed=0)
    assert draws.shape == (200, 100, 3)
    np.testing.assert_allclose(
        draws.var(0, ddof=1).mean(0), np.diag(COUPLING.conditional_covariance), rtol=0.1
    )


def test_a_draw_depends_on_neither_the_batch_nor_the_other_draws(vector_bridge, image_bridge):
    for bridge, x in ((vector_bridge, blobs(70)[0]), (image_bridge, squares(0, 3) / np.float32(255))):
        draws = bridge.sample(x, draws=5, seed=0)
        np.testing.assert_allclose(draws[0], bridge.sample(x, seed=0), atol=1e-4)
        np.testing.assert_allclose(draws[:3], bridge.sample(x, draws=3, seed=0, batch_size=2), atol=1e-4)
        assert len({each.tobytes() for each in draws}) == 5


@pytest.mark.parametrize("settings", [TINY | {"solver": "adversarial", "size": 32}, PHOTO])
@pytest.mark.filterwarnings("ignore")
def test_a_model_with_no_ode_runs_without_noise(settings):
    x = scenes(6, 0, (32, 32))
    bridge = ipmf.fit(x, scenes(6, 1, (32, 32)) ** 2, **settings)
    y = bridge.sample(x, deterministic=True)
    np.testing.assert_array_equal(y, bridge.sample(x, deterministic=True))
    assert y.mean() == pytest.approx(bridge.sample(x, draws=4, seed=0).mean(), abs=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draws": 0}, "draws must be"),
        ({"draws": 2, "deterministic": True}, "Leave out draws"),
        ({"sampler": "euler", "deterministic": True}, "Leave out draws and sampler"),
        ({"steps": 5, "deterministic": True}, "must be even"),
    ],
)
def test_requests_that_make_no_sense(vector_bridge, options, message):
    with pytest.raises(InputError, match=message):
        vector_bridge.sample(X, **options)


@pytest.mark.slow
def test_generated_vectors_have_the_targets_law_in_its_units(tmp_path, random, cli):
    upper = random.random(4000) < 0.3
    target = pd.DataFrame(
        {"mass": 1000 + 40 * upper + random.normal(0, 4, 4000), "size": random.normal(-50, 10, 4000)}
    )
    target.to_csv(tmp_path / "target.csv", index=False)
    (tmp_path / "short.toml").write_text("first_steps = 20\n")
    flags = "--from-noise", "--iterations", 0, "--config", tmp_path / "short.toml", "--out", tmp_path / "run"
    assert cli("train", tmp_path / "target.csv", *flags).status == 0
    assert cli("generate", tmp_path / "run", "--count", 4000, "--out", tmp_path / "new.csv").status == 0
    prior, found = ipmf.load(tmp_path / "run"), pd.read_csv(tmp_path / "new.csv")
    pd.testing.assert_frame_equal(found, prior.generate(4000, seed=0))
    for name in target:
        assert ks_2samp(found[name], target[name]).statistic < 0.04
    noise = prior.sample(target, "backward", seed=0)
    np.testing.assert_allclose([noise.mean(), noise.std()], [[0, 0], [1, 1]], atol=0.06)


@pytest.mark.slow
def test_generated_images_are_like_the_target(tmp_path, cli):
    target = bars(300, 0, upright=True).transpose(0, 3, 1, 2)
    settings = TINY | {"iterations": 0, "first_steps": 250, "batch_size": 32, "width": 16, "steps": 8}
    found = ipmf.fit(None, target, out=tmp_path / "run", **settings).generate(100, seed=0)
    assert (found.shape, found.dtype) == ((100, 3, 8, 8), np.uint8)
    assert upright_share(found.transpose(0, 2, 3, 1)) > 0.8
    for name in ("new", "sheet.png", "all.npy", "path.gif"):
        assert cli("generate", tmp_path / "run", "--count", 5, "--out", tmp_path / name).status == 0
    np.testing.assert_allclose(np.load(tmp_path / "all.npy"), found[:5], atol=1)
    fifth = np.asarray(Image.open(tmp_path / "new" / "000004.png"))
    np.testing.assert_allclose(fifth.transpose(2, 0, 1), found[4], atol=1)
    np.testing.assert_array_equal(np.asarray(Image.open(tmp_path / "sheet.png"))[8:, 8:16], fifth)


def test_a_translator_does_not_generate(vector_bridge):
    with pytest.raises(InputError, match="--from-noise"):
        vector_bridge.generate(3)


def test_draws_and_times_of_tables_on_the_command_line(vector_bridge, tmp_path, cli):
    vector_bridge.save(model := tmp_path / "model.safetensors")
    frame = pd.DataFrame(X[:4], columns=[*"abc"]).assign(id=[*"wxyz"])
    frame.to_csv(tmp_path / "in.csv", index=False)

    def run(name, *flags):
        assert cli("translate", model, tmp_path / "in.csv", "--out", tmp_path / name, *flags).status == 0
        return tmp_path / name

    expected = vector_bridge.sample(X[:4], draws=3, seed=0)
    np.testing.assert_allclose(np.load(run("draws.npy", "--draws", 3)), expected)
    for found in (
        pd.read_csv(run("draws.csv", "--draws", 3)),
        pd.read_parquet(run("draws.parquet", "--draws", 3)),
    ):
        assert list(zip(found.draw_id, found.id, strict=True)) == [
            (k, name) for k in range(3) for name in "wxyz"
        ]
        np.testing.assert_allclose(found[[*"abc"]], expected.reshape(-1, 3))
    cells = anndata.read_h5ad(run("draws.h5ad", "--draws", 3))
    np.testing.assert_allclose(cells[cells.obs.draw_id == "2"].X, expected[2])
    for flags in ((), ("--deterministic",)):
        path = vector_bridge.trajectory(X[:4], [0.3], "backward", seed=0, deterministic=bool(flags))
        np.testing.assert_allclose(
            np.load(run("t.npy", "--time", 0.3, "--direction", "backward", *flags)), path[0]
        )


def test_draws_times_and_an_animation_of_images(image_bridge, image_model, folders, tmp_path, cli):
    command, source = ("translate", image_model, folders[0], "--out"), folders[0]
    assert cli(*command, tmp_path / "draws", "--draws", 2).status == 0
    found = Image.open(tmp_path / "draws" / "4-1.png")
    np.testing.assert_array_equal(found, image_bridge.sample(source, draws=2, seed=0)[1][4])
    assert cli(*command, tmp_path / "half", "--time", 0.5).status == 0
    found = Image.open(tmp_path / "half" / "4.png")
    np.testing.assert_array_equal(found, image_bridge.trajectory(source, [0.5], seed=0)[0][4])
    assert cli(*command, tmp_path / "path.gif").status == 0
    with Image.open(tmp_path / "path.gif") as film:
        brightness = [np.mean(frame.convert("L")) for frame in ImageSequence.Iterator(film)]
    assert len(brightness) == 25
    assert brightness[0] + 40 < brightness[12] < brightness[-1] - 40


@pytest.mark.slow
def test_an_animation_of_points_moves_them(tmp_path, cli, random):
    np.save(x := tmp_path / "x.npy", random.normal(size=(200, 2)))
    ipmf.fit(x, np.load(x) + np.array([20, 0]), out=tmp_path / "run", **TINY)
    assert cli("translate", tmp_path / "run", x, "--out", tmp_path / "path.gif").status == 0
    with Image.open(tmp_path / "path.gif") as film:
        frames = [np.asarray(frame.convert("RGB"), int) for frame in ImageSequence.Iterator(film)]
    places = [np.nonzero(frame[..., 0] > frame[..., 2] + 60)[1].mean() for frame in frames]
    assert (np.diff(places) > 5).all()


def test_plots_and_the_summary(vector_bridge, image_bridge):
    lines = vector_bridge.plot(X, paths=True).axes[0].lines
    np.testing.assert_allclose(lines[-1].get_xydata(), vector_bridge.sample(X, seed=0)[:, :2], atol=1e-4)
    np.testing.assert_allclose(
        lines[0].get_xydata()[[0, -1]], [X[0, :2], lines[-1].get_xydata()[0]], atol=1e-4
    )
    grid = image_bridge.plot(squares(0)).axes[0].images[0].get_array()
    np.testing.assert_array_equal(grid[1:13, 1:13], squares(0)[0])
    np.testing.assert_allclose(grid[14:26, 1:13], image_bridge.sample(squares(0), seed=0)[0], atol=1)

    def start(x_0, x_1):
        return x_0, x_1

    html = ipmf.fit(*blobs(), start=start, **TINY)._repr_html_()
    assert "&lt;locals&gt;.start" in html
