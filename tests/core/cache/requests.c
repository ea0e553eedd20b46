/* SPDX-License-Identifier: MIT */
/* Tests the flags of pindown_get_ex(), and which kinds of memory are cached without them. */
#include "../../../tools/common/raw_syscall.h"
#include "recorder.h"

#include <fcntl.h>
#include <sys/shm.h>
#include <sys/syscall.h>

TEST(an_exact_registration_has_its_own_bytes_and_ends_at_put)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    for (unsigned access = 0; access <= PINDOWN_REMOTE_READ; access++) {
        char *const buffer = map_pages(1);
        const struct pin *const wide = use(buffer, page, access);
        struct pindown_ref *const ref = hold_with(buffer + 10, 20, access, PINDOWN_REQUEST_EXACT);
        const struct pin *const pin = pin_of(ref);
        CHECK(pin->addr == buffer + 10 && pin->len == 20 && pin->access == access);
        pindown_put(ref);
        CHECK(!pin->live && wide->live);
    }
    CHECK_EQ(stats().uncached[PINDOWN_UNCACHED_EXACT], 3);
}

TEST(an_exact_registration_is_shared_with_nobody)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const buffer = map_pages(1);
    const unsigned access = PINDOWN_REMOTE_WRITE;
    const struct pin *const pin = pin_of(hold_with(buffer, page, access, PINDOWN_REQUEST_EXACT));
    CHECK(!cached(buffer, page, access));
    CHECK(pin_of(hold_with(buffer, page, access, PINDOWN_REQUEST_EXACT)) != pin);
    CHECK(use(buffer, page, access) != pin);
}

TEST(a_lookup_never_registers)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const buffer = map_pages(1);
    struct pindown_ref *ref = NULL;
    CHECK_FAILS(try_get(buffer, page, 0, PINDOWN_REQUEST_LOOKUP, &ref), -ENOENT, "");
    CHECK(!ref && recorder.count == 0);
    CHECK_EQ(stats().hits + stats().misses, 0);

    const struct pin *const pin = use(buffer, page, 0);
    ref = hold_with(buffer, page, 0, PINDOWN_REQUEST_LOOKUP);
    CHECK_OK(pindown_trim(cache));
    CHECK(pin_of(ref) == pin && pin->live);
    CHECK_EQ(stats().hits, 1);
}

TEST(get_ex_without_flags_is_get)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    char *const buffer = map_pages(1);
    const struct pindown_request request = {.size = sizeof request, .addr = buffer, .len = page};
    struct pindown_ref *ref;
    CHECK_OK(pindown_get_ex(cache, &request, &ref));
    CHECK(use(buffer, page, 0) == pin_of(ref));
}

static char *map_shared(size_t pages)
{
    return map_pages_as(pages, PROT_READ | PROT_WRITE, MAP_SHARED);
}

TEST_EACH(shared_and_file_memory_are_not_cached_under_never, detecting_monitors)
{
    static char data[] = "in the program's file";
    recorder.options.shared = PINDOWN_SHARED_NEVER;
    open_cache(variant);
    CHECK(!use(map_shared(1), page, 0)->live);
    CHECK(!use(data, sizeof data, 0)->live);

    char *const mixed = map_shared(2);
    replace_pages(mixed, page);
    CHECK(!use(mixed, 2 * page, 0)->live);
    CHECK_EQ(stats().uncached[PINDOWN_UNCACHED_SHARED], 3);
    CHECK(use(mixed, page, 0)->live);
}

TEST_EACH(shared_memory_is_cached_and_monitored_on_request, detecting_monitors)
{
    open_cache(variant);
    char *const buffer = map_shared(1);
    pindown_put(hold_with(buffer, page, 0, PINDOWN_REQUEST_SHARED));
    pindown_put(hold_with(buffer, page, 0, PINDOWN_REQUEST_SHARED));
    CHECK_EQ(recorder.count, 1);
    replace_pages(buffer, page);
    pindown_put(hold_with(buffer, page, 0, PINDOWN_REQUEST_SHARED));
    CHECK_EQ(recorder.count, 2);
}

static const char *const probing_monitors[] = {"strict", "userfaultfd", NULL};

TEST_EACH(a_private_copy_of_a_file_page_that_is_dropped_without_libc_is_no_hit, probing_monitors)
{
    open_cache(PINDOWN_MONITOR_STRICT + variant);
    const int file = open("/proc/self/exe", O_RDONLY);
    char *const buffer = mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
    CHECK(buffer != MAP_FAILED);
    *buffer = 0;
    pindown_put(hold_with(buffer, page, 0, PINDOWN_REQUEST_SHARED));
    CHECK_EQ(raw_syscall(SYS_madvise, (long)buffer, (long)page, MADV_DONTNEED, 0, 0, 0), 0);
    CHECK_OP(*buffer, !=, 0);
    pindown_put(hold_with(buffer, page, 0, PINDOWN_REQUEST_SHARED));
    CHECK_EQ(recorder.count, 2);
}

TEST_EACH(one_opt_in_does_not_cover_the_rest_of_a_mapping, detecting_monitors)
{
    open_cache(variant);
    char *const buffer = map_shared(4);
    pindown_put(hold_with(buffer, page, PINDOWN_REMOTE_READ, PINDOWN_REQUEST_SHARED));
    CHECK(!use(buffer + 2 * page, page, PINDOWN_REMOTE_READ)->live);
}

TEST_EACH(memory_that_becomes_shared_is_no_longer_cached, detecting_monitors)
{
    open_cache(variant);
    char *const buffer = map_pages(4);
    CHECK(use(buffer, page, 0)->live);
    char *const part = buffer + 2 * page;
    CHECK(mmap(part, page, PROT_READ, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == part);
    CHECK(!use(part, page, PINDOWN_REMOTE_READ)->live);
}

TEST_EACH(sysv_memory_is_cached_only_under_hooks, detecting_monitors)
{
    open_cache(variant);
    struct pindown_monitor_info info = {.size = sizeof info};
    CHECK_OK(pindown_describe(cache, &info));
    char *const segment = map_segment(4 * page);
    const struct pin *const last_page = use(segment + 3 * page, page, 0);
    CHECK_EQ(last_page->live, (info.uses & PINDOWN_USES_HOOKS) != 0);
    CHECK_EQ(shmdt(segment), 0);
    CHECK(!cached(segment + 3 * page, page, 0));
}
