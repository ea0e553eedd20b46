# SPDX-License-Identifier: MIT
"""on_pyverbs.py DEVICE GID: registers two buffers for each RDMA write, through pyverbs."""

import ctypes
import mmap
import sys

from pyverbs import enums
from pyverbs.addr import AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, SendWR

SIZE = 1 << 16
ACCESS = enums.IBV_ACCESS_LOCAL_WRITE | enums.IBV_ACCESS_REMOTE_WRITE


def connect_to_itself(context, domain, completions, gid):
    pair = QP(domain, QPInitAttr(enums.IBV_QPT_RC, scq=completions, rcq=completions, cap=QPCap()))
    route = GlobalRoute(dgid=context.query_gid(1, gid), sgid_index=gid)
    attributes = QPAttr(path_mtu=enums.IBV_MTU_1024)
    attributes.ah_attr = AHAttr(is_global=1, gr=route)
    attributes.dest_qp_num = pair.qp_num
    attributes.qp_access_flags = ACCESS
    pair.to_rts(attributes)
    return pair


def main(device, gid):
    memory = mmap.mmap(-1, 2 * SIZE, flags=mmap.MAP_PRIVATE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    with Context(name=device) as context, PD(context) as domain, CQ(context, 4) as completions:
        pair = connect_to_itself(context, domain, completions, int(gid))
        for number in range(20):
            if number == 10:
                memory.madvise(mmap.MADV_DONTNEED)
            memory[:SIZE] = bytes([number + 1]) * SIZE
            with (
                MR(domain, SIZE, 0, address=start) as source,
                MR(domain, SIZE, ACCESS, address=start + SIZE) as target,
            ):
                part = SGE(start, SIZE, source.lkey)
                write = SendWR(opcode=enums.IBV_WR_RDMA_WRITE, num_sge=1, sg=[part])
                write.set_wr_rdma(target.rkey, target.buf)
                pair.post_send(write)
                while not completions.poll()[0]:
                    pass
            print("device new" if memory[SIZE:] == memory[:SIZE] else "device old")


if __name__ == "__main__":
    main(*sys.argv[1:])
