/* SPDX-License-Identifier: MIT */
/* Tests the cache's side of adapters: pieces, each device's limit, and what a pin learns. */
#include "recorder.h"

#include <pindown/adapter.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { PIECE = 64 << 10, PER_DEVICE = 32, DEVICES = 2, PIECES = DEVICES * PER_DEVICE };

static char *base;
static uint64_t ids[PIECES]; /* 0: freed */
static size_t piece_len = PIECE;
static uint32_t flags_of_all;
static int error_of_identify, error_of_prepare, releases;

static char *piece(size_t index)
{
    return base + index * PIECE;
}

static int identify(void *ctx, const void *addr, struct pindown_memory *memory)
{
    (void)ctx;
    const size_t offset = (uintptr_t)addr - (uintptr_t)base, index = offset / PIECE;
    if (error_of_identify)
        return error_of_identify;
    if (index >= PIECES || !ids[index])
        return -ENOENT;
    *memory = (struct pindown_memory){base + offset / piece_len * piece_len,
                                      piece_len,
                                      {ids[index], offset / piece_len},
                                      PINDOWN_MEMORY_ROCM,
                                      .device = (uint32_t)(index / PER_DEVICE)};
    return 0;
}

static int prepare(void *ctx, const void *addr, struct pindown_memory *memory)
{
    (void)ctx;
    CHECK((size_t)((const char *)addr - (char *)memory->base) < memory->len);
    memory->flags = flags_of_all;
    return error_of_prepare;
}

static int export_dmabuf(void *ctx, const struct pindown_memory *memory, int *fd, uint64_t *offset)
{
    (void)ctx;
    CHECK(((uintptr_t)memory->base | memory->len) % page == 0);
    *fd = (int)(memory->len / page);
    *offset = (uint64_t)((char *)memory->base - base);
    return 0;
}

static void describe(void *ctx, char *text, size_t size)
{
    (void)ctx;
    snprintf(text, size, "the driver\nis odd");
}

static void release(void *ctx)
{
    (void)ctx;
    releases++;
}

static const struct pindown_adapter adapter = {sizeof adapter, identify, prepare, export_dmabuf,
                                               describe,       release,  NULL};

static void open_with_adapter(void)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    base = map_pages_as((size_t)PIECES * PIECE / page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS);
    for (size_t i = 0; i < PIECES; i++)
        ids[i] = i + 1;
    CHECK_OK(pindown_adapter_add(cache, &adapter, NULL));
}

static const char *const drivers[] = {"holds", "revokes", NULL};

TEST_EACH(a_get_hits_while_each_piece_under_it_is_unchanged, drivers)
{
    flags_of_all = variant ? PINDOWN_MEMORY_REVOCABLE : 0;
    open_with_adapter();
    const struct pin *whole = use(piece(0) + 8, 2 * PIECE, 0);
    CHECK(whole->addr == piece(0) && whole->len == 3 * PIECE);
    for (size_t i = 0; i < 30; i++)
        CHECK_EQ(use(piece(i % 3) + 8 * i, 8, 0) == whole, !variant);
    CHECK_EQ(recorder.count, variant ? 4 : 1);
    for (size_t changed = 0; changed < 3; changed++) {
        CHECK(use(piece(0), 3 * PIECE, 0) == whole);
        struct pindown_ref *const held = hold(piece(0), 3 * PIECE, 0);
        ids[changed] += PIECES;
        CHECK_EQ(pindown_ref_stale(held), 1);
        pindown_put(held);
        const struct pin *const next = use(piece(0), 3 * PIECE, 0);
        CHECK(next != whole && !whole->live);
        whole = next;
    }
}

TEST(a_miss_ends_the_outdated_entries_with_other_rights_too)
{
    open_with_adapter();
    for (size_t i = 1; i < PER_DEVICE; i++)
        use(piece(i), 8, 0);
    const struct pin *const remote = use(piece(0), 8, PINDOWN_REMOTE_READ);
    ids[0] += PIECES;
    use(piece(0), 8, 0);
    CHECK(!remote->live);
}

TEST(small_allocations_share_a_page_only_for_local_use)
{
    piece_len = 512;
    recorder.backend.alignment = page = (size_t)getpagesize();
    open_with_adapter();
    for (size_t i = 0; i < 24; i++)
        CHECK(use(base + i % 8 * 512, 512, 0) == &recorder.pins[i % 8]);
    CHECK(recorder.pins[7].addr == base && recorder.pins[7].len == page);
    struct pindown_ref *ref;
    CHECK_FAILS(pindown_get(cache, base, 512, PINDOWN_REMOTE_READ, &ref), -EINVAL, "alignment");
}

static bool all_live(size_t first, size_t count)
{
    for (size_t i = first; i < first + count; i++)
        if (!recorder.pins[i].live)
            return false;
    return true;
}

static size_t live_on_first_device(void)
{
    size_t count = 0;
    for (size_t i = 0; i < recorder.count; i++)
        count += recorder.pins[i].live &&
                 (size_t)(recorder.pins[i].addr - base) < (size_t)PER_DEVICE * PIECE;
    return count;
}

static int fill_first_device(const struct pindown_request *req)
{
    const struct pindown_memory *const memory = pindown_pin_memory(req);
    return memory->kind && memory->device == 0 && live_on_first_device() == 4 ? -EFAULT : 0;
}

static const char *const limits[] = {"option", "variable", "driver", NULL};

TEST_EACH(a_full_device_evicts_only_its_own, limits)
{
    recorder.options.max_device_bytes = variant == 0 ? 4 * PIECE : 0;
    if (variant == 1)
        setenv("PINDOWN_MAX_DEVICE_BYTES", "256K", 1);
    recorder.before_pin = variant == 2 ? fill_first_device : NULL;
    open_with_adapter();
    for (size_t i = 0; i < 4; i++) {
        use(map_pages(1), 8, 0);
        use(piece(PER_DEVICE + i), PIECE, 0);
    }
    for (size_t i = 0; i < PER_DEVICE; i++)
        use(piece(i), PIECE, 0);
    CHECK(all_live(0, 8) && live_on_first_device() == 4);
    CHECK_EQ(stats().device_bytes_pinned, 8 * PIECE);
    if (variant == 2)
        return;
    struct pindown_ref *ref;
    CHECK_FAILS(pindown_get(cache, piece(0), 5 * PIECE, 0, &ref), -EMSGSIZE, "262144");
    hold(piece(0), 4 * PIECE, 0);
    CHECK_FAILS(pindown_get(cache, piece(5), 8, 0, &ref), -ENOSPC, "262144");
    CHECK(all_live(0, 8));
}

TEST(the_hosts_limit_spares_the_devices_and_max_bytes_bounds_the_sum)
{
    recorder.options.max_host_bytes = PIECE;
    recorder.options.max_bytes = 4 * PIECE;
    open_with_adapter();
    for (size_t i = 0; i < 3; i++)
        use(piece(i), PIECE, 0);
    for (size_t i = 0; i < 100; i++)
        use(map_pages(1), 8, 0);
    CHECK(all_live(0, 3) && stats().bytes_pinned == 4 * PIECE);
    for (size_t i = 3; i < PIECES; i++)
        use(piece(i), PIECE, 0);
    CHECK_EQ(recorder.most_bytes, 4 * PIECE);
}

static int check_memory(const struct pindown_request *req)
{
    const struct pindown_memory *const memory = pindown_pin_memory(req);
    int fd;
    uint64_t offset;
    if (!(req->flags & PINDOWN_REQUEST_DEVICE)) {
        CHECK_EQ(memory->kind, PINDOWN_MEMORY_HOST);
        CHECK_FAILS(pindown_pin_dmabuf(req, &fd, &offset), -ENOENT, "dma-buf");
        return 0;
    }
    CHECK(memory->kind == PINDOWN_MEMORY_ROCM && memory->device == 1);
    CHECK_OK(pindown_pin_dmabuf(req, &fd, &offset));
    CHECK(fd == 2 && base + offset == req->addr);
    return 0;
}

TEST(a_pin_learns_the_kind_and_the_device_also_on_a_later_domain)
{
    open_with_adapter();
    recorder.before_pin = check_memory;
    use(map_pages(1), 8, 0);
    char *const across = piece(PER_DEVICE + 1) - 8;
    use(across, 16, PINDOWN_REMOTE_READ);

    const struct pindown_backend *const backends[] = {&recorder.backend, &recorder.backend};
    CHECK_OK(pindown_open_many(backends, (void *[]){&recorder, &recorder}, 2, NULL, &cache));
    CHECK_OK(pindown_adapter_add(cache, &adapter, NULL));
    struct pindown_ref *ref;
    const struct pindown_ref *view;
    CHECK_OK(pindown_get(cache, across, 16, PINDOWN_REMOTE_READ, &ref));
    CHECK_OK(pindown_ref_on(ref, 1, &view));
    CHECK_EQ(recorder.count, 3);
    ids[PER_DEVICE + 1] += PIECES;
    CHECK_FAILS(pindown_ref_on(ref, 0, &view), -ESTALE, "lost pages");
}

static int replace_first(const struct pindown_request *req)
{
    (void)req;
    ids[0] += PIECES;
    return 0;
}

TEST(a_piece_that_is_replaced_during_its_pin_is_not_cached_under_its_old_ids)
{
    open_with_adapter();
    recorder.before_pin = replace_first;
    use(piece(0), 8, 0);
    ids[0] -= PIECES;
    CHECK(!cached(piece(0), 8, 0));
    CHECK_EQ(stats().uncached[PINDOWN_UNCACHED_RACE], 1);
}

static const char *const gets[] = {"device", "host", "host-slow", NULL};

TEST_EACH(hits_alone_end_the_entries_of_freed_memory, gets)
{
    open_with_adapter();
    char *const kept = variant == 0 ? piece(PIECES - 1)
                       : variant == 1
                           ? map_pages(1)
                           : map_pages_as(1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS);
    use(kept, 8, 0);
    use(piece(0), PER_DEVICE * PIECE, 0);
    for (size_t i = PER_DEVICE; i < PIECES - 1; i++)
        use(piece(i), 8, 0);
    for (size_t i = PER_DEVICE - 1; i < PIECES - 1; i++)
        ids[i] = 0;
    for (int i = 0; i < 20000 && recorder.live > 1; i++)
        CHECK(use(kept, 8, 0) == recorder.pins);
    CHECK_EQ(recorder.live, 1);
}

TEST(a_reported_free_is_unpinned_by_the_next_call)
{
    open_with_adapter();
    const struct pin *const first = use(piece(0), 8, 0), *const second = use(piece(1), 8, 0);
    pindown_adapter_freed(NULL, piece(0), 1);
    pindown_adapter_freed(cache, piece(0), 1);
    CHECK(first->live && use(piece(1), 8, 0) == second && !first->live);
}

TEST(a_driver_that_cannot_tell_ends_no_entry_and_no_gpu_pointer_is_cached_as_the_hosts)
{
    setenv("PINDOWN_MONITOR", "manual", 1);
    open_with_adapter();
    const struct pin *const kept = use(piece(0), 8, 0);
    error_of_identify = -ENODATA;
    char *const host = map_pages(1);
    for (int i = 0; i < 1000; i++)
        use(host, 8, 0);
    CHECK(kept->live && recorder.count == 2);
    CHECK(!use(piece(1), 8, 0)->live);
}

TEST(a_host_range_that_ends_on_a_device_is_refused)
{
    open_with_adapter();
    replace_pages(piece(0), 2 * PIECE);
    ids[0] = 0;
    struct pindown_ref *ref;
    CHECK_FAILS(pindown_get(cache, piece(0), PIECE + 1, 0, &ref), -EINVAL, "end in a device's");
}

static int identify_whole_reservation(void *ctx, const void *addr, struct pindown_allocation *found)
{
    (void)ctx;
    *found = (struct pindown_allocation){base, (size_t)PIECES * PIECE,
                                         1 + ((uintptr_t)addr - (uintptr_t)base) / PIECE};
    return 0;
}

TEST(an_identify_with_one_range_and_an_id_for_each_mapping_still_hits)
{
    recorder.options.identify = identify_whole_reservation;
    open_with_adapter();
    for (size_t i = 0; i < 1000; i++)
        use(piece(1 + i % 3), 8, PINDOWN_REMOTE_READ);
    CHECK_EQ(recorder.count, 3);
}

static _Atomic enum { IDLE, UNPINNING, DONE } slow_unpin;

static int unpin_slowly(const struct pin *pin)
{
    (void)pin;
    for (slow_unpin = UNPINNING; slow_unpin == UNPINNING;)
        usleep(100);
    return 0;
}

static void *put(void *ref)
{
    pindown_put(ref);
    return NULL;
}

TEST(a_device_that_is_full_does_not_wait_for_the_hosts_unpins)
{
    recorder.options.max_device_bytes = PIECE;
    recorder.before_unpin = unpin_slowly;
    open_with_adapter();
    struct pindown_ref *ref = hold_with(map_pages(1), 8, 0, PINDOWN_REQUEST_EXACT);
    hold(piece(0), PIECE, 0);
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, put, ref), 0);
    while (slow_unpin != UNPINNING)
        usleep(100);
    CHECK_FAILS(pindown_get(cache, piece(1), 8, 0, &ref), -ENOSPC, "in use");
    slow_unpin = DONE;
    pthread_join(thread, NULL);
}

static char logged[1024];

static void keep_message(void *ctx, enum pindown_log_level level, const char *message)
{
    (void)ctx, (void)level;
    snprintf(logged, sizeof logged, "%s", message);
}

TEST(unproved_memory_is_not_cached_and_the_log_says_why)
{
    flags_of_all = PINDOWN_MEMORY_UNPROVED;
    recorder.options.log = keep_message;
    open_with_adapter();
    struct pindown_ref *const ref = hold(piece(0), 8, 0);
    CHECK(pin_of(ref)->len == 8 && pindown_ref_stale(ref) == -ENODATA);
    pindown_put(ref);
    CHECK(recorder.live == 0 && stats().uncached[PINDOWN_UNCACHED_UNPROVED] == 1);
    CHECK(strstr(logged, "cannot vouch for it; the driver?is odd"));
}

static int identify_wrongly(void *memory, const void *addr, struct pindown_memory *found)
{
    *found = *(const struct pindown_memory *)memory;
    return addr ? 0 : -ENOENT;
}

TEST(bad_adapters_and_bad_answers_are_refused)
{
    open_with_adapter();
    struct pindown_ref *ref;
    CHECK_FAILS(pindown_get(cache, piece(PER_DEVICE - 1), PIECE + 1, 0, &ref), -EINVAL,
                "same device");
    error_of_prepare = -EIO;
    CHECK_FAILS(pindown_get(cache, piece(0), 8, 0, &ref), -EIO, "cannot prepare");
    error_of_prepare = 0;
    piece_len = 1;
    CHECK_FAILS(pindown_get(cache, piece(0), PINDOWN_MAX_PIECES + 1, 0, &ref), -EMSGSIZE,
                "allocations");

    CHECK_FAILS(pindown_adapter_add(cache, NULL, NULL), -EINVAL, "identify");
    CHECK_FAILS(pindown_adapter_add(NULL, &adapter, NULL), -EINVAL, "NULL");
    CHECK_FAILS(pindown_adapter_add(cache, &adapter, NULL), -EEXIST, "already");
    static struct pindown_memory answers[PINDOWN_MAX_ADAPTERS];
    const struct pindown_adapter wrong = {.size = sizeof wrong, .identify = identify_wrongly};
    for (size_t i = 1; i < PINDOWN_MAX_ADAPTERS; i++)
        CHECK_OK(pindown_adapter_add(cache, &wrong, &answers[i]));
    CHECK_FAILS(pindown_adapter_add(cache, &wrong, answers), -ENOSPC, "at most 4");
    char *const host = map_pages(1);
    answers[1] = (struct pindown_memory){host, page, .kind = PINDOWN_MEMORY_CUDA, .device = 64};
    CHECK_FAILS(pindown_get(cache, host, 8, 0, &ref), -EINVAL, "device 64");
    answers[1] = (struct pindown_memory){host, 0, .kind = PINDOWN_MEMORY_CUDA};
    CHECK_FAILS(pindown_get(cache, host, 8, 0, &ref), -EINVAL, "own allocation");
    CHECK_OK(pindown_close(cache));
    CHECK(recorder.count == 0 && releases == 1);
}
