/* SPDX-License-Identifier: MIT */
/* Tests bad arguments, and structs from older and newer callers. */
#include "recorder.h"

#include <pindown/adapter.h>

static void ignore(void *ctx)
{
    (void)ctx;
}

TEST(open_refuses_a_bad_backend)
{
    const struct pindown_backend good = recorder.backend;
    CHECK_FAILS(pindown_open(NULL, NULL, NULL, &cache), -EINVAL, "");
    CHECK_FAILS(pindown_open(&good, NULL, NULL, NULL), -EINVAL, "");
    recorder.backend.size = 0;
    CHECK_FAILS(try_open(), -EINVAL, "size");
    recorder.backend = good;
    recorder.backend.pin = NULL;
    CHECK_FAILS(try_open(), -EINVAL, "pin");
    recorder.backend = good;
    recorder.backend.unpin = NULL;
    CHECK_FAILS(try_open(), -EINVAL, "unpin");
    recorder.backend = good;
    recorder.backend.alignment = 24;
    CHECK_FAILS(try_open(), -EINVAL, "alignment");
    recorder.backend = good;
    recorder.backend.flags = UINT64_C(1) << 40;
    CHECK_FAILS(try_open(), -E2BIG, "flag");
    CHECK(!cache);
}

TEST(open_refuses_bad_options)
{
    const struct pindown_options good = recorder.options;
    recorder.options.size = 0;
    CHECK_FAILS(try_open(), -EINVAL, "size");
    recorder.options = good;
    recorder.options.monitor = PINDOWN_MONITOR_DISABLED + 1;
    CHECK_FAILS(try_open(), -EINVAL, "monitor");
    recorder.options = good;
    recorder.options.log_level = PINDOWN_LOG_DEBUG + 1;
    CHECK_FAILS(try_open(), -EINVAL, "log");
    recorder.options = good;
    recorder.options.flags = 1 << 30;
    CHECK_FAILS(try_open(), -E2BIG, "flag");
    recorder.options = good;
    recorder.options.reserved = 1;
    CHECK_FAILS(try_open(), -E2BIG, "");
    CHECK(!cache);
    CHECK_OK(pindown_open(&recorder.backend, &recorder, NULL, &cache));
}

TEST(the_backend_and_the_options_are_copied)
{
    recorder.options.max_regions = 5;
    open_cache(PINDOWN_MONITOR_AUTO);
    memset(&recorder.backend, 0xff, sizeof recorder.backend);
    memset(&recorder.options, 0xff, sizeof recorder.options);
    use(map_pages(1), page, 0);
    CHECK_EQ(stats().max_regions, 5);
    CHECK_OK(pindown_close(cache));
}

TEST(two_thousand_caches_open_and_then_the_limit_is_named)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    unsigned count = 1;
    while (count < 5000 && try_open() == 0)
        count++;
    CHECK_OP(count, >=, 2000);
    CHECK_FAILS(try_open(), -EMFILE, "caches");
    CHECK(use(map_pages(1), page, 0)->live);
    CHECK_OK(pindown_close(cache));
    CHECK_OK(try_open());
}

TEST_EACH(a_bad_get_registers_nothing_even_inside_a_cached_range, all_monitors)
{
    open_cache(variant);
    char *const buffer = map_pages(2);
    use(buffer, 2 * page, PINDOWN_LOCAL_WRITE);
    struct pindown_ref *ref = NULL;
    CHECK_FAILS(pindown_get(cache, buffer + 1, 0, 0, &ref), -EINVAL, "0");
    CHECK_FAILS(pindown_get(cache, NULL, 1, 0, &ref), -EINVAL, "NULL");
    CHECK_FAILS(pindown_get(cache, buffer + page, SIZE_MAX, 0, &ref), -EINVAL, "wrap");
    CHECK_FAILS(pindown_get(cache, buffer, -(uintptr_t)buffer, 0, &ref), -EINVAL, "wrap");
    CHECK_FAILS(pindown_get(cache, buffer, 1, ALL_RIGHTS + 1, &ref), -EINVAL, "access");
    CHECK_FAILS(pindown_get(cache, buffer, 1, 1U << 31, &ref), -EINVAL, "access");
    CHECK_FAILS(pindown_get(NULL, buffer, 1, 0, &ref), -EINVAL, "NULL");
    CHECK_FAILS(pindown_get(cache, buffer, 1, 0, NULL), -EINVAL, "NULL");
    CHECK_FAILS(pindown_get_ex(cache, NULL, &ref), -EINVAL, "NULL");
    CHECK_FAILS(try_get(buffer, 1, 0, PINDOWN_REQUEST_DEVICE, &ref), -EINVAL, "flag");
    CHECK_FAILS(try_get(buffer, 1, 0, 1U << 20, &ref), -EINVAL, "flag");
    CHECK_FAILS(try_get(buffer, 1, 0, PINDOWN_REQUEST_LOOKUP | PINDOWN_REQUEST_EXACT, &ref),
                -EINVAL, "");
    CHECK(!ref && recorder.count == 1);
    CHECK_OK(pindown_close(cache));
}

TEST_EACH(a_range_with_a_hole_is_refused, detecting_monitors)
{
    open_cache(variant);
    for (size_t hole = 0; hole < 3; hole++) {
        char *const buffer = map_pages(3);
        use(buffer, 3 * page, 0);
        CHECK_EQ(munmap(buffer + hole * page, page), 0);
        struct pindown_ref *ref;
        CHECK_FAILS(try_get(buffer, 3 * page, 0, 0, &ref), -EFAULT, "mapped");
        CHECK_EQ(recorder.count, hole + 1);
    }
}

TEST(a_range_past_the_devices_largest_size_is_refused)
{
    recorder.backend.max_len = page;
    open_cache(PINDOWN_MONITOR_AUTO);
    struct pindown_ref *ref;
    CHECK_FAILS(try_get(map_pages(2), page + 1, 0, 0, &ref), -EMSGSIZE, "device");
    CHECK_EQ(recorder.count, 0);
}

TEST(the_other_calls_refuse_bad_arguments)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const buffer = map_pages(1);
    use(buffer, page, 0);
    CHECK_FAILS(pindown_invalidate(cache, buffer, 0), -EINVAL, "0");
    CHECK_FAILS(pindown_invalidate(cache, buffer, SIZE_MAX), -EINVAL, "wrap");
    CHECK_FAILS(pindown_invalidate_notify(cache, buffer, 0, ignore, NULL), -EINVAL, "0");
    CHECK_FAILS(pindown_invalidate_notify(cache, buffer, SIZE_MAX, ignore, NULL), -EINVAL, "wrap");
    CHECK_FAILS(pindown_invalidate_notify(cache, buffer, page, NULL, NULL), -EINVAL, "");
    CHECK(cached(buffer, page, 0));

    struct pindown_stats counters = {0};
    struct pindown_monitor_info info = {0};
    CHECK_FAILS(pindown_stats(cache, &counters), -EINVAL, "size");
    CHECK_FAILS(pindown_describe(cache, &info), -EINVAL, "size");
    counters.size = sizeof counters;
    info.size = sizeof info;
    CHECK_FAILS(pindown_stats(NULL, &counters), -EINVAL, "NULL");
    CHECK_FAILS(pindown_stats(cache, NULL), -EINVAL, "NULL");
    CHECK_FAILS(pindown_describe(NULL, &info), -EINVAL, "NULL");
    CHECK_FAILS(pindown_describe(cache, NULL), -EINVAL, "NULL");
    CHECK_FAILS(pindown_list(cache, NULL, NULL), -EINVAL, "NULL");

    pindown_put(NULL);
    CHECK_OK(pindown_close(NULL));
    pindown_ref_range(hold(buffer, 1, 0), NULL, NULL);
}

/* The copy ends at an inaccessible page, so that a read or a write past its size crashes. */
static void *copy_at_edge(const void *from, size_t size)
{
    char *const copy = map_pages(1) + page - size;
    memcpy(copy, from, size);
    memcpy(copy, &size, sizeof size);
    return copy;
}

TEST(structs_from_an_older_caller_are_not_overrun)
{
    recorder.options.max_regions = 7;
    CHECK_OK(pindown_open(
        copy_at_edge(&recorder.backend, offsetof(struct pindown_backend, release)), &recorder,
        copy_at_edge(&recorder.options, offsetof(struct pindown_options, log)), &cache));
    const struct pindown_request request = {.addr = map_pages(1), .len = 1};
    struct pindown_ref *ref;
    CHECK_OK(pindown_get_ex(cache, copy_at_edge(&request, offsetof(struct pindown_request, access)),
                            &ref));
    CHECK_EQ(stats().max_regions, 7);

    const size_t size = offsetof(struct pindown_stats, evictions);
    struct pindown_stats *const counters = copy_at_edge(&(struct pindown_stats){0}, size);
    CHECK_OK(pindown_stats(cache, counters));
    CHECK(counters->size == size && counters->misses == 1);
    CHECK_OK(pindown_describe(cache, copy_at_edge(&(struct pindown_monitor_info){0},
                                                  offsetof(struct pindown_monitor_info, why))));
}

TEST(structs_from_a_newer_caller_work_while_the_new_fields_are_zero)
{
    struct {
        struct pindown_backend known;
        uint64_t new_field;
    } backend = {recorder.backend, 1};
    struct {
        struct pindown_options known;
        uint64_t new_field;
    } options = {{.size = sizeof options}, 1};
    struct {
        struct pindown_request known;
        uint64_t new_field;
    } request = {{.size = sizeof request, .addr = map_pages(1), .len = 1}, 1};
    struct {
        struct pindown_stats known;
        uint64_t new_field;
    } counters = {{.size = sizeof counters}, 1};
    backend.known.size = sizeof backend;

    CHECK_FAILS(pindown_open(&backend.known, &recorder, NULL, &cache), -E2BIG, "backend");
    backend.new_field = 0;
    CHECK_FAILS(pindown_open(&backend.known, &recorder, &options.known, &cache), -E2BIG, "options");
    options.new_field = 0;
    CHECK_OK(pindown_open(&backend.known, &recorder, &options.known, &cache));

    struct pindown_ref *ref;
    use(request.known.addr, 1, 0);
    CHECK_FAILS(pindown_get_ex(cache, &request.known, &ref), -E2BIG, "request");
    request.new_field = 0;
    CHECK_OK(pindown_get_ex(cache, &request.known, &ref));
    CHECK_OK(pindown_stats(cache, &counters.known));
    CHECK(counters.known.size == sizeof counters && counters.new_field == 0);
}

TEST(read_struct_fills_in_zeros_and_checks_the_size)
{
    size_t from[4] = {2 * sizeof(size_t), 5, 6, 7}, to[3] = {9, 9, 9};
    CHECK_OK(pindown_read_struct("thing", from, sizeof to, to));
    CHECK(to[1] == 5 && to[2] == 0);
    from[0] = sizeof from;
    CHECK_FAILS(pindown_read_struct("thing", from, sizeof to, to), -E2BIG, "thing");
    from[0] = 0;
    CHECK_FAILS(pindown_read_struct("thing", from, sizeof to, to), -EINVAL, "thing");
    from[0] = 4097;
    CHECK_FAILS(pindown_read_struct("thing", from, sizeof to, to), -EINVAL, "4097");
    CHECK_EQ(to[1], 5);
    CHECK_OK(pindown_read_struct("thing", NULL, sizeof to, to));
    CHECK_EQ(to[1], 0);
}

/* Padding would hold bytes that a later version could take for a field. */
#define ENDS_AT(type, last, bytes)                                                                 \
    _Static_assert(offsetof(struct type, last) + sizeof(((struct type *)0)->last) == (bytes) &&    \
                       sizeof(struct type) == (bytes),                                             \
                   #type " has padding, or has changed")
#if SIZE_MAX == UINT64_MAX
ENDS_AT(pindown_request, flags, 3 * 8 + 2 * 4);
ENDS_AT(pindown_backend, implied_by_remote_write, 8 * 8 + 4 * 4);
ENDS_AT(pindown_options, max_device_bytes, 9 * 8 + 4 * 4);
ENDS_AT(pindown_adapter, has_ids, 7 * 8);
ENDS_AT(pindown_memory, reserved, 5 * 8 + 4 * 4);
#endif
