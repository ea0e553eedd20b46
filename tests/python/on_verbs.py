# SPDX-License-Identifier: MIT
"""on_verbs.py DEVICE GID: RDMA writes through a cache over a pyverbs domain.

It needs neither pytest nor NumPy, which are slow to load in the emulated guest.
"""

import ctypes
import errno
import mmap
import os
import sys

from on_pyverbs import SIZE, connect_to_itself
from pyverbs import enums
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.pd import PD
from pyverbs.wr import SGE, SendWR

import pindown


def write(pair, completions, source, target):
    part = SGE(source.address, source.length, source.handle.lkey)
    request = SendWR(opcode=enums.IBV_WR_RDMA_WRITE, num_sge=1, sg=[part])
    request.set_wr_rdma(target.handle.rkey, target.address)
    pair.post_send(request)
    while not (done := completions.poll()[1]):
        pass
    assert done[0].status == enums.IBV_WC_SUCCESS


def refused(call, kind):
    try:
        call()
    except kind as error:
        return error
    raise AssertionError("it was not refused")


def writes_arrive(cache, pair, completions):
    source, target = (mmap.mmap(-1, SIZE, flags=mmap.MAP_PRIVATE) for _ in range(2))
    for number in range(10):
        if number == 5:
            source.madvise(mmap.MADV_DONTNEED)
            target.madvise(mmap.MADV_DONTNEED)
        if number == 8:
            if not os.fork():
                error = refused(lambda: cache.get(source), pindown.Error)
                cache.close()
                os._exit(error.errno != errno.ECHILD)
            assert os.wait()[1] == 0
        source[:] = bytes([number + 1]) * SIZE
        with cache.get(source) as ours, cache.get(target, access=pindown.Access.REMOTE_WRITE) as to:
            write(pair, completions, ours, to)
            mr = ours.handle.mr
        assert target[:] == source[:]
    stats = cache.stats()
    assert (stats.hits, stats.misses) == (16, 4), stats
    return ctypes.c_void_p.from_address(mr + ctypes.sizeof(ctypes.c_void_p)).value  # mr->pd


def main(device, gid):
    with Context(name=device) as context, PD(context) as domain, CQ(context, 4) as completions:
        pair = connect_to_itself(context, domain, completions, int(gid))
        with pindown.Cache(pd=domain) as cache:
            address = writes_arrive(cache, pair, completions)
        with pindown.Cache(pd=address) as cache:
            writes_arrive(cache, pair, completions)
    assert "closed" in str(refused(lambda: pindown.Cache(pd=domain), ValueError))
    print("ok")


main(*sys.argv[1:])
