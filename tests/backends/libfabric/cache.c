/* SPDX-License-Identifier: MIT */
/* Tests the libfabric backend's cache on a real domain, by what its peer sees. */
#include "net.h"
#include "support/harness.h"

#include <errno.h>
#include <pindown/pool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static struct net *net;
static struct pindown_cache *cache;

static void set_up(int mr_mode)
{
    CHECK_OK(pindown_libfabric_disable_cache());
    net = net_open(mr_mode);
    CHECK_OK(pindown_libfabric_open(net->domain, net->info, NULL, NULL, &cache));
}

static void tear_down(void)
{
    CHECK_OK(pindown_close(cache));
    net_close(net);
}

static struct pindown_ref *get(void *addr, size_t len, uint32_t access, uint32_t flags)
{
    struct pindown_ref *ref;
    CHECK_OK(pindown_get_ex(
        cache, &(struct pindown_request){sizeof(struct pindown_request), addr, len, access, flags},
        &ref));
    return ref;
}

static uint64_t hits(void)
{
    struct pindown_stats stats = {.size = sizeof stats};
    CHECK_OK(pindown_stats(cache, &stats));
    return stats.hits;
}

static void large_messages_arrive(void)
{
    enum { LEN = 1000032 };
    char *const from = malloc(LEN), *const to = malloc(LEN);
    CHECK(from && to);
    const uint64_t before = hits();
    for (int round = 1; round <= 2; round++) {
        memset(from, round, LEN);
        struct pindown_ref *const source = get(from, LEN, 0, 0);
        struct pindown_ref *const sink = get(to, LEN, PINDOWN_LOCAL_WRITE, 0);
        CHECK_EQ(net_message(net, from, pindown_libfabric_desc(source), to,
                             pindown_libfabric_desc(sink), LEN),
                 0);
        CHECK(memcmp(from, to, LEN) == 0);
        pindown_put(source);
        pindown_put(sink);
    }
    CHECK_EQ(hits() - before, 2);
    free(from);
    free(to);
}

static void a_hit_inside_an_entry_gives_the_right_address(void)
{
    const uint32_t rights = PINDOWN_REMOTE_READ | PINDOWN_REMOTE_WRITE;
    char *const pages = map_pages(3 * PAGE), *const inner = pages + PAGE + 77;
    pindown_put(get(pages + 5, 3 * PAGE - 5, rights, 0));
    const uint64_t before = hits();
    struct pindown_ref *const ref = get(inner, 6, rights, 0);
    CHECK_EQ(hits() - before, 1);
    char back[6];
    CHECK_EQ(net_write(net, place_of(ref, inner), "hello", 6), 0);
    CHECK_EQ(net_read(net, place_of(ref, inner), 6, back), 0);
    CHECK(strcmp(inner, "hello") == 0 && strcmp(back, "hello") == 0);
    CHECK_EQ(fi_mr_key(pindown_libfabric_mr(ref)), pindown_libfabric_key(ref));
    CHECK_EQ(pindown_libfabric_raw_key(ref, NULL, NULL), 0);
    pindown_put(ref);
}

static void read_only_memory_can_be_sent(void)
{
    char *const from = map_pages(PAGE), *const to = map_pages(PAGE);
    memset(from, 'r', PAGE);
    CHECK_EQ(mprotect(from, PAGE, PROT_READ), 0);
    struct pindown_ref *const source = get(from, PAGE, 0, 0);
    struct pindown_ref *const sink = get(to, PAGE, PINDOWN_LOCAL_WRITE, 0);
    CHECK_EQ(net_message(net, from, pindown_libfabric_desc(source), to,
                         pindown_libfabric_desc(sink), PAGE),
             0);
    CHECK(memcmp(from, to, PAGE) == 0);
    pindown_put(source);
    pindown_put(sink);
}

static const char *const modes[] = {"as_needed", "basic", NULL};

TEST_EACH(transfers_work, modes)
{
    if (variant == 1 && net_on_verbs())
        test_skip("verbs is basic already");
    set_up(variant);
    large_messages_arrive();
    a_hit_inside_an_entry_gives_the_right_address();
    read_only_memory_can_be_sent();
    struct pindown_libfabric_info info = {.size = sizeof info};
    CHECK_OK(pindown_libfabric_describe(cache, &info));
    CHECK_EQ(info.flags, net_on_verbs() ? PINDOWN_LIBFABRIC_NEEDS_DESC : 0);
    CHECK_EQ(info.implied,
             strstr(net->info->fabric_attr->prov_name, "rxm") ? PINDOWN_REMOTE_READ : 0);
    tear_down();
}

/* A refusal breaks the connection, so each one has a process of its own. */
enum { WRITE_TO_READ_ONLY, READ_OF_WRITE_ONLY, AFTER_PUT, BESIDE_A_SENT_BUFFER };
static const char *const misuses[] = {"write_to_read_only", "read_of_write_only", "after_put",
                                      "beside_a_sent_buffer", NULL};

TEST_EACH(a_peer_is_refused, misuses)
{
    set_up(0);
    char *const page = map_pages(PAGE), *const buffer = page + 64;
    const bool writable = variant == READ_OF_WRITE_ONLY || variant == AFTER_PUT;
    struct pindown_ref *ref = get(buffer, 8, writable ? PINDOWN_REMOTE_WRITE : PINDOWN_REMOTE_READ,
                                  writable ? PINDOWN_REQUEST_EXACT : 0);
    const struct place place = place_of(ref, buffer);
    char got[16];
    CHECK_EQ(writable ? net_write(net, place, "granted", 8) : net_read(net, place, 8, got), 0);

    if (variant == AFTER_PUT || variant == BESIDE_A_SENT_BUFFER) {
        pindown_put(ref);
        ref = variant == AFTER_PUT ? NULL : get(buffer + 64, 8, 0, 0);
    }
    if (variant == BESIDE_A_SENT_BUFFER)
        CHECK_OP(net_read(net, place_of(ref, buffer + 64), 16, got), <, 0);
    else if (variant == READ_OF_WRITE_ONLY)
        CHECK_OP(net_read(net, place, 8, got), <, 0);
    else
        CHECK_OP(net_write(net, place, "refused", 8), <, 0);
    CHECK(strcmp(buffer, writable ? "granted" : "") == 0);
    pindown_put(ref);
    tear_down();
}

TEST(with_fork_marks_only_pool_memory_is_cached)
{
    if (!net_on_verbs())
        test_skip("only verbs marks pages");
    setenv("RDMAV_FORK_SAFE", "1", 1);
    set_up(0);
    struct pindown_pool *pool;
    void *pooled, *const plain = map_pages(PAGE);
    CHECK_OK(pindown_pool_open(NULL, &pool));
    CHECK_OK(pindown_pool_alloc(pool, PAGE, &pooled));
    struct pindown_ref *const held = get(plain, PAGE, 0, 0);
    int status;
    const pid_t child = fork();
    if (child == 0)
        _exit(msync(plain, PAGE, MS_ASYNC) == 0);
    CHECK_EQ(waitpid(child, &status, 0), child);
    if (status != 0)
        test_skip("this libibverbs sets no marks where the kernel needs none");
    pindown_put(held);
    pindown_put(get(plain, PAGE, 0, 0));
    CHECK_EQ(hits(), 0);
    for (int i = 0; i < 2; i++)
        pindown_put(get(pooled, PAGE, 0, 0));
    CHECK_EQ(hits(), 1);
    tear_down();
}

static void expect_refusal(int result, int error, const char *words)
{
    CHECK_EQ(result, error);
    if (!strstr(pindown_last_error(), words))
        FAIL("\"%s\" lacks \"%s\"", pindown_last_error(), words);
}

static int no_pin(void *ctx, const struct pindown_request *req, void **handle)
{
    (void)ctx, (void)req, (void)handle;
    return -EIO;
}

static int no_unpin(void *ctx, void *handle)
{
    (void)ctx, (void)handle;
    return -EIO;
}

TEST(bad_input_is_named)
{
    set_up(0);
    struct pindown_cache *other = NULL;
    struct pindown_libfabric_options options = {.size = sizeof options, .flags = 2};
    expect_refusal(pindown_libfabric_open(NULL, net->info, NULL, NULL, &other), -EINVAL, "NULL");
    expect_refusal(pindown_libfabric_open(net->domain, &(struct fi_info){0}, NULL, NULL, &other),
                   -EINVAL, "attributes");
    expect_refusal(pindown_libfabric_open(net->domain, net->info, &options, NULL, &other), -E2BIG,
                   "flags");
    CHECK(!other);

    struct pindown_ref *ref;
    char *const pages = map_pages(3 * PAGE);
    expect_refusal(pindown_get(cache, pages, 8, PINDOWN_REMOTE_ATOMIC, &ref), -EINVAL, "atomics");
    CHECK_EQ(munmap(pages + PAGE, PAGE), 0);
    CHECK_EQ(pindown_get(cache, pages, 3 * PAGE, 0, &ref), -EFAULT);
    const struct pindown_request exact = {sizeof exact, pages, 3 * PAGE, PINDOWN_REMOTE_READ,
                                          PINDOWN_REQUEST_EXACT};
    CHECK_EQ(pindown_get_ex(cache, &exact, &ref), -EFAULT);

    struct pindown_libfabric_info info = {0};
    expect_refusal(pindown_libfabric_describe(cache, &info), -EINVAL, "size");
    const struct pindown_backend foreign = {
        .size = sizeof foreign, .pin = no_pin, .unpin = no_unpin};
    CHECK_OK(pindown_open(&foreign, &info, NULL, &other));
    info.size = sizeof info;
    expect_refusal(pindown_libfabric_describe(other, &info), -EINVAL, "not from");
    CHECK_OK(pindown_close(other));
    tear_down();
}

TEST(one_cache_serves_two_domains)
{
    CHECK_OK(pindown_libfabric_disable_cache());
    struct net *const nets[] = {net_open(0), net_open(0)};
    struct fid_domain *const domains[] = {nets[0]->domain, nets[1]->domain};
    const struct fi_info *const infos[] = {nets[0]->info, nets[1]->info};
    CHECK_OK(pindown_libfabric_open_many(domains, infos, NULL, 2, NULL, &cache));
    char *const pool = map_pages(4 * PAGE), *const apart = map_pages(PAGE);
    const struct pindown_request whole = {sizeof whole, pool, 4 * PAGE, PINDOWN_REMOTE_READ, 0};
    struct pindown_arena *arena;
    CHECK_OK(pindown_arena_add(cache, &whole, &arena));
    char *const buffers[] = {pool + PAGE, apart};
    for (unsigned i = 0; i < 4; i++) {
        char *const buffer = buffers[i / 2], seen[8];
        struct pindown_ref *const ref = get(buffer, sizeof seen, PINDOWN_REMOTE_READ, 0);
        const struct pindown_ref *view;
        CHECK_OK(pindown_ref_on(ref, i % 2, &view));
        memset(buffer, (int)i + 1, sizeof seen);
        CHECK_EQ(net_read(nets[i % 2], place_of(view, buffer), sizeof seen, seen), 0);
        CHECK_EQ(memcmp(seen, buffer, sizeof seen), 0);
        pindown_put(ref);
    }
    struct pindown_stats stats = {.size = sizeof stats};
    CHECK_OK(pindown_stats(cache, &stats));
    CHECK(stats.pins == 4 && stats.regions == 2 && stats.hits == 3);
    CHECK_OK(pindown_close(cache));
    net_close(nets[0]);
    net_close(nets[1]);
}
