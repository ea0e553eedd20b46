/* SPDX-License-Identifier: MIT */
/*
 * Tests a plain libfabric program on verbs. It must run under "pindown run --libfabric". Two open
 * regions have the same key only if the second was a hit in the provider's cache.
 */
#include "net.h"
#include "support/harness.h"

#include <rdma/fi_ext.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { LEN = 4 * PAGE };

static struct net *net;

static void open_net(void)
{
    if (!net_on_verbs())
        test_skip("only verbs has a cache of its own");
    net = net_open(0);
}

/* The region stays open, so that no later one can get its key by chance. */
static uint64_t key_of(void *buffer)
{
    const struct fi_mr_attr attr = {
        .mr_iov = &(struct iovec){buffer, LEN}, .iov_count = 1, .access = FI_REMOTE_READ};
    /* A newer libfabric copies its own, longer, struct. */
    const struct fi_mr_attr padded[2] = {attr};
    struct fid_mr *mr;
    CHECK_EQ(fi_mr_regattr(net->domain, padded, 0, &mr), 0);
    return fi_mr_key(mr);
}

/* Checks that the buffer is registered once, and that a peer reads what it holds now. */
static uint64_t key_of_new(char *buffer)
{
    static uint64_t token;
    uint64_t seen;
    memcpy(buffer, &(uint64_t){++token}, sizeof token);
    const uint64_t key = key_of(buffer);
    CHECK_EQ(key_of(buffer), key);
    CHECK_EQ(net_read(net, (struct place){key, (uintptr_t)buffer}, sizeof seen, &seen), 0);
    CHECK_EQ(seen, token);
    return key;
}

enum { BY_MMAP, BY_BRK, BY_SBRK };
static const char *const allocators[] = {"mmap", "brk", "sbrk", NULL};

static void reallocate(int allocator, char *buffer)
{
    if (allocator == BY_MMAP)
        CHECK(munmap(buffer, LEN) == 0 &&
              mmap(buffer, LEN, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == buffer);
    else if (allocator == BY_BRK)
        CHECK(sbrk(0) == buffer + LEN && brk(buffer) == 0 && brk(buffer + LEN) == 0);
    else
        CHECK(sbrk(-LEN) == buffer + LEN && sbrk(LEN) == buffer);
}

/*
 * libfabric's fi_mr_cache_evict takes these steps, and judges each by its time. It skips if the
 * second registration of a buffer is no hit.
 */
TEST_EACH(a_buffer_is_registered_once_until_it_is_freed, allocators)
{
    open_net();
    key_of_new(map_pages(LEN)); /* The first transfer allocates, which would move the break. */
    char *const buffer = variant == BY_MMAP ? map_pages(LEN) : sbrk(LEN);
    const uint64_t key = key_of_new(buffer);
    reallocate(variant, buffer);
    CHECK_OP(key_of_new(buffer), !=, key);
}

static struct pindown_libfabric_monitor_stats stats(void)
{
    struct pindown_libfabric_monitor_stats now = {.size = sizeof now};
    CHECK_OK(pindown_libfabric_monitor_stats(&now));
    return now;
}

/* Like Open MPI's, this monitor misses a system call that is made without libc's wrapper. */
static int starts, stops;

static int start(struct fid_mem_monitor *monitor)
{
    (void)monitor;
    starts++;
    return 0;
}

static void stop(struct fid_mem_monitor *monitor)
{
    (void)monitor;
    stops++;
}

static int subscribe(struct fid_mem_monitor *monitor, const void *addr, size_t len)
{
    (void)monitor, (void)addr, (void)len;
    return 0;
}

static void unsubscribe(struct fid_mem_monitor *monitor, const void *addr, size_t len)
{
    (void)monitor, (void)addr, (void)len;
}

static bool valid(struct fid_mem_monitor *monitor, const void *addr, size_t len)
{
    (void)monitor, (void)addr, (void)len;
    return true;
}

TEST(a_monitor_that_is_imported_first_shares_the_slot)
{
    static struct fi_ops_mem_monitor ops = {sizeof ops, start, stop, subscribe, unsubscribe, valid};
    static struct fid_mem_monitor first = {.fid.fclass = FI_CLASS_MEM_MONITOR, .export_ops = &ops};
    struct fid *slot;
    CHECK_EQ(fi_open(FI_VERSION(1, 13), "mr_cache", NULL, 0, 0, &slot, NULL), 0);
    CHECK_EQ(fi_import_fid(slot, &first.fid, 0), 0);
    open_net();
    net_close(net);
    CHECK(starts == 1 && stops == 1);

    open_net();
    char *const buffer = map_pages(LEN);
    const uint64_t old = key_of_new(buffer);
    CHECK_EQ(syscall(SYS_madvise, buffer, LEN, MADV_DONTNEED), 0);
    const uint64_t key = key_of_new(buffer);
    CHECK_OP(key, !=, old);
    first.import_ops->notify(&first, buffer + PAGE, 1);
    CHECK_OP(key_of_new(buffer), !=, key);
    CHECK_OP(stats().hits, >=, 3);
    CHECK(fi_close(slot) == 0 && fi_close(&first.fid) == 0);
}

/* pindown's own import goes through the interposed fi_open() too, with the backend's lock held. */
TEST(a_program_can_still_switch_the_cache_off)
{
    CHECK_OK(pindown_libfabric_disable_cache());
    open_net();
    char *const buffer = map_pages(LEN);
    const uint64_t key = key_of(buffer);
    CHECK_OP(key_of(buffer), !=, key);
}
