"""The three projections, against what the paper says of them."""

import inspect
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from support import PHOTO, TINY, blobs, scenes

import ipmf
from ipmf import procedure
from ipmf.batch import Batch, Pool
from ipmf.solvers import SOLVERS, adversarial, diffusion


def test_the_reciprocal_projection_is_the_brownian_bridge():
    torch.manual_seed(0)
    count, t = 100_000, torch.tensor([0.0, 0.25, 1.0])
    x_0, x_1 = torch.full((3 * count, 1), -1.0), torch.full((3 * count, 1), 3.0)
    x_t = procedure.reciprocal_projection(x_0, x_1, t.repeat(count), 2.0).view(count, 3)
    torch.testing.assert_close(x_t.mean(0), torch.tensor([-1.0, 0.0, 3.0]), atol=0.01, rtol=0)
    torch.testing.assert_close(x_t.var(0), torch.tensor([0, 2 * 0.25 * 0.75, 0]), atol=0.01, rtol=0)


@pytest.mark.parametrize(
    ("bidirectional", "origin", "ends"),
    [(True, 0, (11, 1)), (True, 1, (10, 0)), (False, 0, (0, 10)), (False, 1, (10, 0))],
)
def test_the_ipf_projection_starts_from_real_samples_of_the_destination(bidirectional, origin, ends):
    trainer = SimpleNamespace(  # A real sample is its side's number, and simulating adds 10.
        bidirectional=bidirectional,
        draw=lambda side, count: (torch.full((count,), side), None),
        simulate=lambda x, side, condition: x + 10,
    )
    batch = procedure.ipf_projection(trainer, origin, 1)
    assert (batch.x_0.item(), batch.x_1.item()) == ends


@pytest.mark.parametrize("photos", [False, True])
@pytest.mark.parametrize("solver", SOLVERS)
def test_training_runs_through_the_procedure_to_the_loss_in_five_files(solver, photos, monkeypatch):
    paths = set()

    def noting(*arguments):
        files = [Path(frame.filename) for frame in inspect.stack(0)]
        paths.add(frozenset(file.stem for file in files if Path(ipmf.__file__).parent in file.parents))
        return procedure.reciprocal_projection(*arguments)

    for module in (diffusion, adversarial):
        monkeypatch.setattr(module, "reciprocal_projection", noting)
    data, settings = ((scenes(8, 0), scenes(8, 1) ** 2), PHOTO) if photos else (blobs(), TINY)
    ipmf.fit(*data, solver=solver, **settings)
    own = "adversarial" if solver == "adversarial" else "diffusion"
    assert paths == {frozenset({"fit", "launch", "procedure", "learner", own})}


@pytest.mark.parametrize("how", [Pool.stored, Pool.streamed])
def test_a_pair_keeps_its_partner_and_its_condition(how):
    def pairs(count, first=0):
        rows = torch.arange(first, first + count)
        return Batch(rows, -rows, 2 * rows)

    parts = [part for batch in how(Pool(pairs, 5, pairs(8, 100), 4, 3)) for part in batch.chunk(2)]
    assert [len(part) for part in parts] == [4, 3] * 12
    seen = Batch.cat(parts)
    assert seen.x_1.equal(-seen.x_0) and seen.condition.equal(2 * seen.x_0)
    assert sorted(seen.x_0[seen.x_0 >= 100].tolist()) == sorted([*range(100, 108)] * 3)


def test_a_large_pool_is_cut_into_even_batches_that_hold_each_pair_once_a_round():
    rows = torch.arange(70 * 3)
    batches = list(Batch(rows, -rows).shuffled(70, 2))
    assert [len(batch) for batch in batches] == [3] * 140
    first, second = Batch.cat(batches[:70]), Batch.cat(batches[70:])
    assert first.x_0.sort().values.equal(rows) and second.x_0.sort().values.equal(rows)
    assert first.x_1.equal(-first.x_0) and not first.x_0.equal(second.x_0)
