/* SPDX-License-Identifier: MIT */
/* Finds the cause of a failed io_uring registration, and which of the buffers it concerns. */
#include "../arena.h"
#include "../gpu_driver.h"
#include "../program_memory.h"
#include "../record.h"
#include "../releases.h"
#include "explain.h"
#include "lines.h"
#include "lock_limit.h"
#include "memory.h"
#include "rows.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

enum { MAX_BUFFERS = 1 << 14 };

/* The buffers that may be at fault: all of a new table, or the one at which an update stopped. */
struct suspects {
    const struct uring_request *request;
    uint32_t skipped, count;
    const struct iovec *buffers; /* a copy */
    bool unreadable;
};

static bool take_table_size(void *size, const char *line)
{
    const char *const value = line_after(line, "UserBufs:");
    if (value)
        *(uint64_t *)size = strtoull(value, NULL, 10);
    return !value;
}

static bool lacks_slot(const struct uring_request *request, struct failure_facts *facts)
{
    char path[48];
    uint64_t size = UINT64_MAX;
    snprintf(path, sizeof path, "/proc/self/fdinfo/%ju", (uintmax_t)request->ring);
    lines_read(path, take_table_size, &size);
    facts->limit = size;
    return (uint64_t)request->first + request->count > size;
}

static enum failure_cause examine_table(const struct uring_request *request, int error,
                                        struct failure_facts *facts)
{
    const bool is_update = request->call == CALL_UPDATE_BUFFERS;
    if (error == EEXIST)
        return FAILURE_WRONG_THREAD;
    if (is_update)
        return error == ENXIO || (error == EINVAL && lacks_slot(request, facts)) ? FAILURE_NO_SLOT
                                                                                 : FAILURE_UNKNOWN;
    if (error == EBUSY)
        return FAILURE_TABLE_EXISTS;
    facts->limit = MAX_BUFFERS;
    return error == EINVAL && request->count > MAX_BUFFERS ? FAILURE_TOO_MANY_BUFFERS
                                                           : FAILURE_UNKNOWN;
}

/* A buffer above 1 GiB gives EFAULT. Linux 7.3 takes up to 1 TiB, and gives EINVAL above that. */
static uint64_t size_limit(int error)
{
    struct utsname system;
    const bool is_new = uname(&system) == 0 && strverscmp(system.release, "7.3") >= 0;
    return UINT64_C(1) << (is_new || error == EINVAL ? 40 : 30);
}

static enum failure_cause examine_sizes(const struct suspects *suspects, int error,
                                        struct failure_facts *facts)
{
    facts->limit = size_limit(error);
    for (facts->buffer = 0; facts->buffer < suspects->count; facts->buffer++) {
        const struct iovec *const buffer = &suspects->buffers[facts->buffer];
        if (buffer->iov_len > facts->limit)
            return FAILURE_TOO_LARGE;
        if (error == EFAULT && buffer->iov_base && !buffer->iov_len)
            return FAILURE_EMPTY;
    }
    return FAILURE_UNKNOWN;
}

static enum failure_cause examine_pages(const struct suspects *suspects, enum demand demand,
                                        struct failure_facts *facts)
{
    const enum failure_cause cause =
        memory_examine(suspects->buffers, suspects->count, demand, facts);
    return cause && gpu_kind_of(facts->at) ? FAILURE_GPU_IN_URING : cause;
}

/* The kernel charges the buffers one by one, and the first that does not fit fails the call. */
static enum failure_cause examine_lock_limit(const struct suspects *suspects,
                                             struct failure_facts *facts)
{
    struct lock_facts *const lock = &facts->lock;
    if (!suspects->count || !lock_limit_examine(LOCK_PER_USER, lock))
        return FAILURE_UNKNOWN;
    enum failure_cause cause = FAILURE_UNKNOWN;
    for (uint32_t i = 0; i < suspects->count; i++) {
        const struct iovec *const buffer = &suspects->buffers[i];
        lock->needed += pinned_size((struct span){(uintptr_t)buffer->iov_base, buffer->iov_len});
        if (!cause && lock_limit_is_exceeded(lock)) {
            cause = FAILURE_LOCK_LIMIT;
            facts->buffer = i;
        }
    }
    return cause;
}

/* An update that stops after its first buffer has no errno, so every cause is considered. */
static enum failure_cause examine_buffers(const struct suspects *suspects, int error,
                                          struct failure_facts *facts)
{
    enum failure_cause cause = FAILURE_UNKNOWN;
    if (error == EFAULT || error == EOPNOTSUPP || !error)
        cause =
            examine_pages(suspects, error == EOPNOTSUPP ? DEMAND_NO_FILE : DEMAND_WRITABLE, facts);
    if (!cause && (error == ENOMEM || !error))
        cause = examine_lock_limit(suspects, facts);
    if (!cause && (error == EFAULT || error == EINVAL || !error))
        cause = examine_sizes(suspects, error ? error : EFAULT, facts);
    return cause;
}

static enum failure_cause examine(const void *argument, int error, struct failure_facts *facts)
{
    const struct suspects *const suspects = argument;
    enum failure_cause cause = examine_table(suspects->request, error, facts);
    if (cause)
        return cause;
    if (error == EFAULT && suspects->unreadable) {
        facts->at = (uintptr_t)suspects->request->buffers;
        return FAILURE_BAD_ARRAY;
    }
    cause = examine_buffers(suspects, error, facts);
    if (cause || suspects->count == 1) {
        const uint32_t index = cause ? facts->buffer : 0;
        facts->addr = (uintptr_t)suspects->buffers[index].iov_base;
        facts->len = suspects->buffers[index].iov_len;
        facts->buffer = suspects->skipped + index;
        facts->buffers = suspects->request->count;
    }
    return cause;
}

void explain_uring(const struct uring_request *request, int result)
{
    struct suspects suspects = {request, .skipped = result > 0 ? (uint32_t)result : 0};
    const bool has_buffers = request->buffers && request->count && request->count <= MAX_BUFFERS;
    const uint32_t count = request->call == CALL_UPDATE_BUFFERS ? 1 : request->count;
    const size_t size = count * sizeof(struct iovec);
    const uint64_t array = (uintptr_t)request->buffers + suspects.skipped * sizeof(struct iovec);
    struct iovec *const copy = has_buffers ? arena_alloc(size) : NULL;
    uint64_t hash = hash_mix(hash_mix(0, request->ring), request->count);
    hash = hash_mix(hash, request->first);
    if (copy && copy_from_program(copy, array, size)) {
        suspects.buffers = copy;
        suspects.count = count;
        for (uint32_t i = 0; i < count; i++)
            hash = hash_mix(hash_mix(hash, (uintptr_t)copy[i].iov_base), copy[i].iov_len);
    } else if (copy) {
        suspects.unreadable = memory_can_be_copied();
    }
    failure_record((struct failed_call){request->call, result < 0 ? -result : 0, hash}, examine,
                   &suspects);
    if (copy)
        arena_free(copy, size);
}
