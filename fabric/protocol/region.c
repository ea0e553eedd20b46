/* SPDX-License-Identifier: MIT */
/*
 * Exposing and withdrawing. Only a NIC gets a key to a region, since only a NIC stops a transfer
 * when its key ends. Over tcp, and for files, the target makes each transfer itself (target.c).
 */
#include "region.h"
#include "base/gpu.h"
#include "base/random.h"

#include <stdlib.h>

static int give_to_nic(struct pindown_fabric *f, struct pindown_region *region)
{
    struct pd_descriptor *const descriptor = &region->descriptor;
    const struct pindown_request request = {sizeof request, region->storage.addr, descriptor->len,
                                            descriptor->access, PINDOWN_REQUEST_EXACT};
    struct pindown_libfabric_info info = {.size = sizeof info};
    int error = pindown_libfabric_describe(f->ofi.cache, &info);
    if (!error && (info.flags & PINDOWN_LIBFABRIC_PROVIDER_CACHE))
        return pindown_fail(-EOPNOTSUPP, "the provider's own cache is on, so a region could not be "
                                         "withdrawn: set FI_MR_CACHE_MAX_COUNT=0");
    if (!error)
        error = pindown_get_ex(f->ofi.cache, &request, &region->ref);
    if (error)
        return error;
    descriptor->traits |= PD_ONE_SIDED;
    descriptor->key = pindown_libfabric_key(region->ref);
    descriptor->addr = pindown_libfabric_addr(region->ref, request.addr);
    return 0;
}

static int check_flags(const struct pd_storage *storage, unsigned flags)
{
    if ((flags & PINDOWN_REGION_PERSISTENT) && !storage->persistent)
        return pindown_fail(-EOPNOTSUPP, "the file lives in volatile memory, and cannot persist");
    if ((flags & PINDOWN_REGION_NIC_PERSISTS) && !(storage->persistent && storage->mapping))
        return pindown_fail(-EOPNOTSUPP,
                            "a NIC can persist writes only to a persistent DAX device");
    return 0;
}

static int publish(struct pindown_fabric *f, struct pindown_region *region, unsigned flags)
{
    int error = check_flags(&region->storage, flags);
    if (!error)
        error = pd_random(&region->descriptor.id);
    if (!error)
        error = pd_enter(pd_core_of(f));
    if (error)
        return error;
    if (f->ofi.traits->one_sided && region->storage.addr)
        error = give_to_nic(f, region);
    if (region->ref && (flags & PINDOWN_REGION_NIC_PERSISTS))
        region->descriptor.traits |= PD_NIC_PERSISTS;
    if (!error)
        TAILQ_INSERT_TAIL(pd_region_bucket(f, region->descriptor.id), region, link);
    return pd_leave(&f->core, error);
}

/* Takes over the storage. */
static int expose(struct pindown_fabric *f, const struct pd_storage *storage, unsigned access,
                  unsigned flags, struct pindown_region **out)
{
    struct pindown_region *const region = malloc(sizeof *region);
    if (!region) {
        pd_storage_close(storage);
        return pindown_fail(-ENOMEM, "no memory for a region");
    }
    *region = (struct pindown_region){
        .fabric = f,
        .storage = *storage,
        .descriptor = {.len = storage->len,
                       .access = (uint8_t)access,
                       .traits = storage->persistent ? PD_PERSISTENT : 0,
                       .skew = ((uintptr_t)storage->addr + storage->file_offset) % 8},
    };
    const int error = publish(f, region, flags);
    if (error) {
        pd_storage_close(storage);
        free(region);
        return error;
    }
    *out = region;
    return 0;
}

static int check_arguments(const struct pindown_fabric *f, unsigned access, const void *out)
{
    if (!f || !out)
        return pindown_fail(-EINVAL, "the endpoint or the output is NULL");
    if (!access || (access & ~(unsigned)(PINDOWN_REMOTE_READ | PINDOWN_REMOTE_WRITE)))
        return pindown_fail(-EINVAL, "access is PINDOWN_REMOTE_READ, PINDOWN_REMOTE_WRITE or both");
    return 0;
}

int pindown_region_expose(struct pindown_fabric *fabric, void *addr, size_t len, unsigned access,
                          struct pindown_region **region)
{
    const int cancel_state = pd_forbid_cancel();
    struct pd_storage storage;
    int error = check_arguments(fabric, access, region);
    if (!error)
        error = pd_storage_open_memory(addr, len, access, fabric->ofi.traits->one_sided, &storage);
    if (!error && storage.on_gpu && !fabric->ofi.traits->reaches_gpus)
        error = pd_refuse_gpu_buffer(addr, "tcp would have to copy it");
    return pd_restore_cancel(cancel_state,
                             error ? error : expose(fabric, &storage, access, 0, region));
}

int pindown_region_expose_file(struct pindown_fabric *fabric, int fd, uint64_t offset, uint64_t len,
                               unsigned access, unsigned flags, struct pindown_region **region)
{
    if (flags & ~(unsigned)(PINDOWN_REGION_PERSISTENT | PINDOWN_REGION_NIC_PERSISTS))
        return pindown_fail(-EINVAL, "the region's flags %#x have unknown bits", flags);
    const int cancel_state = pd_forbid_cancel();
    struct pd_storage storage;
    int error = check_arguments(fabric, access, region);
    if (!error)
        error = pd_storage_open_file(fd, offset, len, access, &storage);
    return pd_restore_cancel(cancel_state,
                             error ? error : expose(fabric, &storage, access, flags, region));
}

void pindown_region_descriptor(const struct pindown_region *region,
                               unsigned char descriptor[PINDOWN_DESCRIPTOR_SIZE])
{
    pd_descriptor_write(&region->descriptor, descriptor);
}

static bool is_unused(struct pd_core *core, void *arg)
{
    (void)core;
    return ((const struct pindown_region *)arg)->users == 0;
}

static void wait_for_users(struct pindown_fabric *f, struct pindown_region *region)
{
    if (!region->users ||
        pd_wait(&f->core, pd_deadline(&f->core, f->core.clock.reconnect_ms), is_unused, region))
        return;
    PD_EACH (struct pd_channel, channel, &f->transport.channels)
        if (pd_target_uses(pd_peer_of(channel), region))
            pd_channel_end(channel, -ECONNRESET, "the peer stalled in a region that was withdrawn");
    pd_wait(&f->core, PD_NEVER, is_unused, region);
}

static uint64_t failed_unpins(struct pindown_fabric *f)
{
    struct pindown_stats stats = {.size = sizeof stats};
    pindown_stats(f->ofi.cache, &stats);
    return stats.failed_unpins;
}

/*
 * pindown_put() returns nothing, so the count of failed unpins tells whether the key has ended. If
 * it has not, a trim tries again.
 */
static int take_from_nic(struct pindown_fabric *f, struct pindown_region *region)
{
    if (region->ref) {
        const uint64_t before = failed_unpins(f);
        pindown_put(region->ref);
        region->ref = NULL;
        if (failed_unpins(f) == before)
            return 0;
    }
    return pindown_trim(f->ofi.cache);
}

static void free_region(struct pindown_region *region)
{
    TAILQ_REMOVE(pd_region_bucket(region->fabric, region->descriptor.id), region, link);
    pd_storage_close(&region->storage);
    free(region);
}

int pindown_region_withdraw(struct pindown_region *region)
{
    if (!region)
        return 0;
    struct pindown_fabric *const f = region->fabric;
    int error = pd_enter(pd_core_of(f));
    if (error)
        return error;
    region->withdrawn = true;
    if (region->descriptor.traits & PD_ONE_SIDED)
        error = take_from_nic(f, region);
    if (!error) {
        wait_for_users(f, region);
        free_region(region);
    }
    return pd_leave(&f->core, error);
}

void pd_regions_close(struct pindown_fabric *f)
{
    for (size_t i = 0; i < PD_REGION_BUCKETS; i++) {
        PD_EACH (struct pindown_region, region, &f->regions[i]) {
            pindown_put(region->ref);
            free_region(region);
        }
    }
}
