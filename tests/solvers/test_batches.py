"""Pools of pairs, and the batches that are cut from them."""

import pytest
import torch

from ipmf.solvers.batch import Batch, ReplayBuffer


@pytest.mark.parametrize("how", [ReplayBuffer.stored, ReplayBuffer.streamed])
def test_a_pair_keeps_its_partner_and_its_condition(how):
    def pairs(count, first=0):
        rows = torch.arange(first, first + count)
        return Batch(rows, -rows, 2 * rows)

    parts = [part for batch in how(ReplayBuffer(pairs, 5, pairs(8, 100), 4, 3)) for part in batch.chunk(2)]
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
