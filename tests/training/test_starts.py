"""The initial couplings that draw from stored pairs: SDEdit's and the user's."""

import numpy as np
import pytest
import torch
from PIL import Image
from support import PIXELS, TINY, same_weights, squares

import ipmf
from ipmf import InputError
from ipmf.core import BrownianBridge, Process
from ipmf.images import prior
from ipmf.nn.endpoint import Moments
from ipmf.training import sdedit
from ipmf.training.phases import Learner


@pytest.fixture
def first_batch(monkeypatch):
    seen, step = [], Learner.step
    monkeypatch.setattr(Learner, "step", lambda *given: seen.append(given[1][0]) or step(*given))
    return lambda: (seen[0].x_0, seen[0].x_1)


@pytest.fixture(scope="module")
def tiny_prior(tmp_path_factory):
    diffusers, folder = pytest.importorskip("diffusers"), tmp_path_factory.mktemp("prior")
    torch.manual_seed(0)
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "block_out_channels": [8]}
    network = diffusers.UNet2DModel(sample_size=16, layers_per_block=1, norm_num_groups=4, **blocks)
    diffusers.DDPMPipeline(network, diffusers.DDPMScheduler()).save_pretrained(folder)
    return folder


@pytest.mark.parametrize(("strength", "source"), [(0.2, 2.0), (0.4, 2.0), (0.4, 0.0)])
def test_sdedit_with_an_exact_prior_gives_the_gaussian_posterior(strength, source):
    mean, variance, epsilon = 1.0, 2.0, 3.0  # The target is N(mean, variance).

    def exact(x, t):
        t = t[0].clamp_min(1e-6)
        return mean + t * variance / (t**2 * variance + (1 - t) * (source * (1 - t) + epsilon * t)) * (
            x - mean
        )

    torch.manual_seed(0)
    edits = sdedit.from_bridge(
        Process(exact, BrownianBridge(epsilon)), Moments(torch.tensor([mean]), source), strength, calls=128
    )(torch.full((10**5, 1), -2.0))
    noise = sdedit.noise_variance(strength)
    gain = variance / (variance + noise)
    assert edits.mean() == pytest.approx(mean + gain * (-2 - mean), abs=0.02)
    assert edits.var() == pytest.approx(gain**2 * noise + gain * noise, rel=0.06)


def test_a_strength_is_a_share_of_ddpms_schedule():
    kept = np.cumprod(1 - np.linspace(1e-4, 0.02, 1000))[299]
    assert sdedit.noise_variance(0.3) == pytest.approx((1 - kept) / kept, rel=0.01)


@pytest.mark.slow
def test_sdedit_trains_a_prior_of_the_target_once(tmp_path, random, monkeypatch):
    x, y = random.normal(size=(2000, 1)), random.choice([-1.0, 1.0], (2000, 1))
    settings = TINY | {"start": "sdedit", "edits": 500, "first_steps": 300, "batch_size": 128, "width": 32}
    space = ipmf.fit(x, y, out=tmp_path, **settings)._model.space
    inputs, edits = map(space.decode, sdedit.read_edits(tmp_path / "sdedit.safetensors"))
    assert np.abs(np.abs(edits) - 1).mean() < 0.15, "a Gaussian's is 0.54"
    assert np.corrcoef(inputs.T, edits.T)[0, 1] > 0.25
    monkeypatch.setattr(sdedit, "_trained_editor", None)
    assert len(ipmf.fit(x, y, out=tmp_path, **settings | {"iterations": 2}).history) == 3


@pytest.mark.slow
def test_a_run_stopped_in_its_prior_resumes_exactly(tmp_path, monkeypatch):
    data, settings = (squares(0), squares(1)), TINY | {"start": "sdedit", "edits": 16}
    ipmf.fit(*data, out=tmp_path / "whole", **settings)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Learner, "commit", lambda *_: 1 / 0)
        ipmf.fit(*data, out=tmp_path / "cut", **settings)
    ipmf.fit(*data, out=tmp_path / "cut", **settings)
    assert same_weights(*(tmp_path / name / "model.safetensors" for name in ("whole", "cut")))


@pytest.mark.slow
def test_a_diffusers_prior_edits_more_the_greater_the_strength(tiny_prior, tmp_path):
    errors = []
    for strength in (0.01, 0.5):
        out, settings = tmp_path / str(strength), {"prior": tiny_prior, "strength": strength, "edits": 4}
        ipmf.fit(squares(0)[..., 0], squares(1)[..., 0], start="sdedit", out=out, **TINY | settings)
        x, y = sdedit.read_edits(out / sdedit.PAIRS_FILE)
        assert x.shape == y.shape == (4, 1, 12, 12)
        assert not (out / "prior").exists()
        errors.append((x - y).square().mean())
    assert errors[0] < 0.03 < 0.1 < errors[1]


@pytest.mark.slow
def test_a_prior_is_sampled_as_a_ddpm_or_refused(tiny_prior, tmp_path):
    diffusers, cpu = pytest.importorskip("diffusers"), torch.device("cpu")
    network = diffusers.UNet2DModel.from_pretrained(tiny_prior, subfolder="unet")
    weights = network.state_dict()
    weights |= {name: torch.cat([each, each + 9]) for name, each in weights.items() if "conv_out" in name}
    learned = diffusers.UNet2DModel.from_config(network.config, out_channels=6)
    learned.load_state_dict(weights)

    def edits(name, network, scheduler):
        diffusers.DDPMPipeline(network, scheduler).save_pretrained(tmp_path / name)
        edit = prior.from_diffusers(str(tmp_path / name), 0.3, 3, cpu)
        torch.manual_seed(0)
        return edit(torch.zeros(2, 3, 16, 16))

    expected = edits("plain", network, diffusers.DDPMScheduler())
    torch.testing.assert_close(edits("ddim", network, diffusers.DDIMScheduler()), expected)
    with_variances = edits("learned", learned, diffusers.DDPMScheduler(variance_type="learned_range"))
    torch.testing.assert_close(with_variances, expected, atol=1e-4, rtol=0)
    for kind in ("ScoreSdeVeScheduler", "CMStochasticIterativeScheduler", "FlowMatchEulerDiscreteScheduler"):
        with pytest.raises(ipmf.InputError, match=f"its scheduler is {kind}"):
            edits(kind, network, getattr(diffusers, kind)())


def test_pairs_are_matched_by_name_whatever_the_suffix(cli, folders, tiny_config, tmp_path, first_batch):
    (tmp_path / "edited").mkdir()
    for path in folders[0].iterdir():
        Image.fromarray(255 - np.asarray(Image.open(path))).save(tmp_path / "edited" / f"{path.stem}.bmp")
    command = [
        "train",
        *folders,
        "--config",
        tiny_config,
        "--pairs",
        folders[0],
        tmp_path / "edited",
        "--out",
    ]
    assert cli(*command, tmp_path / "a", "--crop", "--size", 8).status == 0
    x_0, x_1 = first_batch()
    torch.testing.assert_close(x_1, -x_0)

    (tmp_path / "edited" / "3.bmp").rename(tmp_path / "edited" / "2.tif")
    assert "no partner of the same name" in cli(*command, tmp_path / "b").err
    (folders[0] / "3.png").unlink()
    assert "two images named 2" in cli(*command, tmp_path / "b").err


def test_two_datasets_of_pairs_share_their_random_transforms(first_batch):
    class Turned(torch.utils.data.TensorDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)[0].rot90(int(torch.randint(4, ())), (1, 2))

    x = torch.from_numpy(squares(0)).permute(0, 3, 1, 2)
    ipmf.fit(x, 255 - x, pairs=(Turned(x), Turned(255 - x)), **PIXELS)
    x_0, x_1 = first_batch()
    torch.testing.assert_close(x_1, -x_0)


def test_a_callable_that_sorts_its_samples_does_not_skew_a_batch(monkeypatch):
    def two_modes(count):
        return np.where(np.arange(count) < count / 2, -1.0, 1.0)[:, None]

    seen, step = [], Learner.step
    monkeypatch.setattr(Learner, "step", lambda *given: seen.append(given[1][0]) or step(*given))
    ipmf.fit(
        two_modes, two_modes, solver="online", **TINY | {"batch_size": 64, "first_steps": 32, "anchor": 0}
    )
    for batch in seen:
        assert (batch.x_1 > 0).float().mean() == pytest.approx(0.5, abs=0.3)


def test_other_pairs_do_not_resume_a_run(tmp_path):
    x, y = squares(0), squares(1)
    ipmf.fit(x, y, pairs=(x, y), out=tmp_path, **TINY)
    with pytest.raises(InputError, match="pairs: 24 pairs"):
        ipmf.fit(x, y, pairs=(x, y[::-1]), out=tmp_path, **TINY)
