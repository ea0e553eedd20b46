/* SPDX-License-Identifier: MIT */
/* How the providers differ. */
#include "ofi.h"

#include <limits.h>
#include <rdma/fabric.h>

/*
 * If a connection ends in the middle of a read's data, tcp in libfabric 1.17.0 frees the read twice
 * and crashes (libfabric pull request 8656).
 */
const struct pd_traits pd_tcp = {
    .name = "tcp",
    .layers = "tcp",
    .has_socket = true,
    .reads_first = true,
    .window = 256,
    .max_pings = UINT_MAX,
    .staging = 64 << 20,
    .reads_from = FI_VERSION(1, 18),
};

/*
 * All senders share the 4,096 buffers of a peer that does not poll, so each may have few packets on
 * their way. After a refused access a queue pair fails all work, and rxm goes on using it.
 */
const struct pd_traits pd_verbs = {
    .name = "verbs",
    .layers = "verbs;ofi_rxm",
    .mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY,
    .pins = true,
    .one_sided = true,
    .reaches_gpus = true,
    .keeps_failed = true,
    .window = 32,
    .max_pings = 16,
    .staging = 16 << 20,
};
