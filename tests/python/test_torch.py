# SPDX-License-Identifier: MIT
"""PyTorch's tensors, and its DataLoader."""

import ctypes

import pytest
from engine import SIZE, counts
from test_buffers import DLPack

from pindown import Access

torch = pytest.importorskip("torch", reason="PyTorch is not installed")


def shrunk():
    tensor = torch.ones(1024)
    getattr(tensor, "untyped_storage", tensor.storage)().resize_(8)
    return tensor


def bytes_of(tensor):
    return ctypes.string_at(tensor.data_ptr(), tensor.numel() * tensor.element_size())


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.rand(64, 64),
        lambda: torch.rand(64, 64)[5:9],
        lambda: torch.rand(64, 64).bfloat16()[3, 1:],
        lambda: torch.rand(64) > 0.5,
        lambda: torch.nn.Linear(64, 64).weight,
        lambda: torch.rand(64, 64).share_memory_()[1:],
        lambda: torch.tensor(1.5),
    ],
)
def test_tensors_work_as_they_are(engine, cache, make):
    tensor = make()
    for _ in range(2):
        with cache.get(tensor) as ref:
            assert ref.address == tensor.data_ptr()
            assert engine.sees(ref) == bytes_of(tensor)
    assert counts(cache) == (1, 1)


def test_by_dlpack(engine, cache):
    tensor = torch.rand(64, 64).bfloat16()[5:9]
    with cache.get(DLPack(tensor)) as ref:
        assert engine.sees(ref) == bytes_of(tensor)


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.rand(8, 8).t(),
        lambda: torch.rand(8, 8)[:, 1],
        lambda: torch.rand(8).expand(8, 8),
        lambda: torch.rand(8, 8).to_sparse(),
        lambda: torch.empty(8, device="meta"),
        lambda: torch.ones(8, dtype=torch.cfloat).conj(),
        shrunk,
    ],
)
def test_a_tensor_that_is_not_contiguous_is_refused(cache, make):
    with pytest.raises(ValueError, match="contiguous"):
        cache.get(make())


def test_a_reference_keeps_the_storage_that_its_tensor_has_left(cache):
    tensor = torch.full((SIZE,), 5, dtype=torch.uint8)
    with cache.get(tensor) as ref:
        tensor.data = torch.zeros(1, dtype=torch.uint8)
        others = [torch.full((SIZE,), 6, dtype=torch.uint8) for _ in range(8)]
        assert ref.address not in [other.data_ptr() for other in others]
        assert ctypes.string_at(ref.address, SIZE) == b"\5" * SIZE


def test_shared_tensors_at_a_recycled_address(engine):
    addresses = set()
    with engine.cache(access=Access.REMOTE_READ, shared="check") as cache:
        for fill in range(10):
            tensor = torch.full((SIZE,), fill, dtype=torch.uint8).share_memory_()
            addresses.add(tensor.data_ptr())
            for _ in range(2):
                with cache.get(tensor) as ref:
                    assert engine.sees(ref) == bytes([fill]) * SIZE
            del tensor
        assert counts(cache) == (10, 10)
    assert len(addresses) < 10


def test_a_data_loader_whose_workers_use_the_cache(engine, cache):
    table = torch.arange(16 * 1024).reshape(16, -1)

    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return len(table)

        def __getitem__(self, row):
            table[row] += 1  # so the worker's page is not the parent's
            for _ in range(2):
                with cache.get(table[row]) as ref:
                    assert engine.sees(ref) == bytes_of(table[row])
            assert cache.stats().hits > 0
            return table[row]

    loader = torch.utils.data.DataLoader(
        Rows(), batch_size=4, num_workers=1, multiprocessing_context="fork"
    )
    with cache.get(table) as held:
        for _ in range(2):
            batches = []
            for batch in loader:
                with cache.get(batch) as ref:
                    assert engine.sees(ref) == bytes_of(batch)
                batches.append(batch)
            assert torch.equal(torch.cat(batches), table + 1)
        table += 7
        assert engine.sees(held) == bytes_of(table)
    hits = cache.stats().hits
    cache.get(table).release()
    assert cache.stats().hits == hits + 1
