/* SPDX-License-Identifier: MIT */
/*
 * Tests a plain libfabric program on verbs, under the provider's cache: what reaches its peer with
 * libfabric's own monitors, and with pindown's. Every case exits with its domains open.
 */
#include "net.h"
#include "support/harness.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { ROUNDS = 600, CONTROL_ROUNDS = 90000 };

static struct net *net;
static atomic_uint rounds, stale_rounds;

static void set_up(const char *built_in, bool ours)
{
    if (!net_on_verbs())
        test_skip("only verbs has a cache of its own");
    setenv("FI_MR_CACHE_MONITOR", built_in, 1);
    if (ours)
        CHECK_OK(pindown_libfabric_install_monitor(NULL));
    net = net_open(0);
}

/* The cache of 2.6 corrupts itself if one thread changes it while another registers. */
static bool cache_is_racy(void)
{
    return FI_VERSION_GE(fi_version(), FI_VERSION(2, 6));
}

static struct fid_mr *reg(const struct net *on, const void *page)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct fid_mr *mr;
    if (cache_is_racy())
        pthread_mutex_lock(&lock);
    CHECK_EQ(fi_mr_reg(on->domain, page, PAGE, FI_REMOTE_READ, 0, 0, 0, &mr, NULL), 0);
    if (cache_is_racy())
        pthread_mutex_unlock(&lock);
    return mr;
}

static bool peer_sees_new_bytes(char *page)
{
    static _Atomic uint64_t tokens;
    const uint64_t token = ++tokens;
    uint64_t seen;
    memcpy(page, &token, sizeof token);
    struct fid_mr *const mr = reg(net, page);
    CHECK_EQ(net_read(net, (struct place){fi_mr_key(mr), (uintptr_t)page}, sizeof seen, &seen), 0);
    CHECK_EQ(fi_close(&mr->fid), 0);
    return seen == token;
}

/* Two live registrations share a key only if the second was a hit. */
static void get_cached(const struct net *on, const char *page)
{
    CHECK_EQ(fi_close(&reg(on, page)->fid), 0);
    struct fid_mr *const first = reg(on, page), *const second = reg(on, page);
    CHECK_EQ(fi_mr_key(first), fi_mr_key(second));
    CHECK(fi_close(&first->fid) == 0 && fi_close(&second->fid) == 0);
}

static void replace_without_libc(char *page)
{
    CHECK_EQ(syscall(SYS_munmap, page, PAGE), 0);
    CHECK(syscall(SYS_mmap, page, PAGE, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == (long)page);
}

static bool raw_munmap_is_seen(void)
{
    char *const page = map_pages(PAGE);
    CHECK(peer_sees_new_bytes(page));
    get_cached(net, page);
    CHECK(peer_sees_new_bytes(page));
    replace_without_libc(page);
    return peer_sees_new_bytes(page);
}

static void *churn(void *limit)
{
    while (!stale_rounds && rounds < (uintptr_t)limit) {
        char *const page = map_pages(PAGE);
        stale_rounds += !peer_sees_new_bytes(page);
        /* Leaves an entry behind under either monitor, for the other thread to run into. */
        CHECK_EQ(fi_close(&reg(net, page)->fid), 0);
        CHECK_EQ(fi_close(&reg(net, page)->fid), 0);
        CHECK_EQ(munmap(page, PAGE), 0);
        rounds++;
    }
    return NULL;
}

static void reuse_addresses(uintptr_t limit)
{
    pthread_t other;
    CHECK_EQ(pthread_create(&other, NULL, churn, (void *)limit), 0);
    churn((void *)limit);
    CHECK_EQ(pthread_join(other, NULL), 0);
    printf("    %u stale in %u rounds\n", stale_rounds, rounds);
}

static struct pindown_libfabric_monitor_stats stats(void)
{
    struct pindown_libfabric_monitor_stats now = {.size = sizeof now};
    CHECK_OK(pindown_libfabric_monitor_stats(&now));
    return now;
}

static void expect_no_exact_get(struct pindown_cache *cache)
{
    const struct pindown_request req = {sizeof req, map_pages(PAGE), PAGE, PINDOWN_REMOTE_READ,
                                        PINDOWN_REQUEST_EXACT};
    struct pindown_ref *ref;
    CHECK_EQ(pindown_get_ex(cache, &req, &ref), -EPERM);
    CHECK(strstr(pindown_last_error(), "FI_MR_CACHE_MAX_COUNT=0"));
    struct pindown_libfabric_info info = {.size = sizeof info};
    CHECK_OK(pindown_libfabric_describe(cache, &info));
    CHECK(info.flags & PINDOWN_LIBFABRIC_PROVIDER_CACHE);
    CHECK_OK(pindown_close(cache));
}

TEST(built_in_memhooks_miss_a_raw_munmap)
{
    set_up("memhooks", false);
    CHECK(!raw_munmap_is_seen());
}

TEST(built_in_userfaultfd_misses_reuse_by_another_thread)
{
    if (cache_is_racy())
        test_skip("this monitor's own thread can crash this version");
    set_up("userfaultfd", false);
    get_cached(net, map_pages(PAGE));
    reuse_addresses(CONTROL_ROUNDS);
    CHECK_OP(stale_rounds, >, 0);
}

TEST(a_cache_over_a_built_in_monitor_is_refused)
{
    set_up("userfaultfd", false);
    CHECK_EQ(pindown_libfabric_install_monitor(NULL), -EBUSY);
    CHECK_EQ(pindown_libfabric_disable_cache(), -EBUSY);
    struct pindown_cache *cache;
    CHECK_EQ(pindown_libfabric_open(net->domain, net->info, NULL, NULL, &cache), -EBUSY);
    CHECK(strstr(pindown_last_error(), "FI_MR_CACHE_MAX_COUNT=0"));
    const struct pindown_libfabric_options anyway = {
        .size = sizeof anyway, .flags = PINDOWN_LIBFABRIC_ALLOW_PROVIDER_CACHE};
    CHECK_OK(pindown_libfabric_open(net->domain, net->info, &anyway, NULL, &cache));
    expect_no_exact_get(cache);
}

static void a_second_domain_revives_nothing(void)
{
    const struct net *const second = net_open(0);
    char *const page = map_pages(PAGE);
    for (int round = 0; round < 20; round++) {
        get_cached(net, page);
        replace_without_libc(page);
        for (int i = 0; i < 2; i++)
            CHECK_EQ(fi_close(&reg(second, page)->fid), 0);
        CHECK(peer_sees_new_bytes(page));
        /* A drop that is still to come would take the next round's entry too. */
        while (stats().dropped <= (unsigned)round + 1)
            usleep(1000);
    }
}

/* FI_MR_CACHE_MONITOR names a built-in monitor, which pindown's must override. */
TEST(ours_misses_nothing)
{
    set_up("memhooks", true);
    CHECK(raw_munmap_is_seen());
    a_second_domain_revives_nothing();
    const uint64_t hits = stats().hits;
    reuse_addresses(ROUNDS);
    printf("    %ju hits\n", (uintmax_t)(stats().hits - hits));
    CHECK_EQ(stale_rounds, 0);
    CHECK_OP(stats().hits - hits, >, ROUNDS / 10);

    struct pindown_cache *cache;
    CHECK_OK(pindown_libfabric_open(net->domain, net->info, NULL, NULL, &cache));
    expect_no_exact_get(cache);
    /* This leaves an entry for the monitor to drop while the process exits. */
    char *const page = map_pages(PAGE);
    for (int i = 0; i < 2; i++)
        CHECK_EQ(fi_close(&reg(net, page)->fid), 0);
    CHECK_EQ(munmap(page, PAGE), 0);
}

/*
 * The open's test registration lands on the addresses of the last mapping of its size, whose stale
 * entry the provider still has.
 */
TEST(the_open_finds_the_cache_where_an_entry_has_just_gone_stale)
{
    set_up("memhooks", true);
    const struct net *const second = net_open(0);
    for (int round = 0; round < 100; round++) {
        char *const last = map_pages(3 * PAGE);
        for (int i = 0; i < 2; i++)
            CHECK_EQ(fi_close(&reg(second, last + PAGE)->fid), 0);
        CHECK_EQ(munmap(last, 3 * PAGE), 0);
        struct pindown_cache *cache;
        CHECK_OK(pindown_libfabric_open(net->domain, net->info, NULL, NULL, &cache));
        expect_no_exact_get(cache);
    }
}

static const char *const guards[] = {"built_in", "ours", NULL};

/* A full cache keeps nothing and asks no monitor, until the program closes a region. */
TEST_EACH(the_open_finds_a_cache_that_is_full, guards)
{
    enum { ROOM = 64 };
    setenv("FI_MR_CACHE_MAX_COUNT", "64", 1);
    set_up("memhooks", variant == 1);
    char *const pages = map_pages(2 * ROOM * PAGE);
    struct fid_mr *held[ROOM];
    for (size_t i = 0; i < ROOM; i++) {
        CHECK_EQ(fi_close(&reg(net, pages + 2 * i * PAGE)->fid), 0);
        held[i] = reg(net, pages + 2 * i * PAGE);
    }
    struct pindown_cache *cache;
    CHECK_EQ(pindown_libfabric_open(net->domain, net->info, NULL, NULL, &cache), -EBUSY);
    CHECK(strstr(pindown_last_error(), "is full"));
    const struct pindown_libfabric_options anyway = {
        .size = sizeof anyway, .flags = PINDOWN_LIBFABRIC_ALLOW_PROVIDER_CACHE};
    CHECK_OK(pindown_libfabric_open(net->domain, net->info, &anyway, NULL, &cache));
    expect_no_exact_get(cache);

    for (size_t i = 0; i < ROOM; i++)
        CHECK_EQ(fi_close(&held[i]->fid), 0);
    CHECK_EQ(pindown_libfabric_open(net->domain, net->info, NULL, NULL, &cache),
             variant == 1 ? 0 : -EBUSY);
}
