/* SPDX-License-Identifier: MIT */
/*
 * Tests that shared and file memory is cached and never stale, on really pinned pages.
 * TEST_HUGE_PAGES says that the machine has some set aside, and TEST_HUGETLBFS names a mount of
 * them.
 */
#include "fixture.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PAGES = 8, HUGE_SHIFT = 26, PUNCH = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE };
enum medium { MEMFD, DEV_SHM, SHARED_ANONYMOUS, HUGE_MEMFD, HUGETLBFS };
static const char *const media[] = {"memfd",      "dev-shm",   "anonymous",
                                    "huge-memfd", "hugetlbfs", NULL};

static struct fixture fixture;
static char warnings[4096];
/* The pool has PAGES pages of this size. */
static char *pool;
static size_t unit;
static int file = -1;

static void keep_warning(void *ctx, enum pindown_log_level level, const char *message)
{
    (void)ctx, (void)level;
    snprintf(warnings + strlen(warnings), sizeof warnings - strlen(warnings), "%s\n", message);
}

static void expect_warning(const char *text)
{
    if (!strstr(warnings, text))
        FAIL("no warning says '%s': %s", text, warnings);
}

static void open_cache(int monitor)
{
    fixture.options.log = keep_warning;
    fixture_open(&fixture, monitor);
    if (!(fixture_info(&fixture).uses & PINDOWN_USES_HOOKS) && !has_maps_query())
        test_skip("with no hooks, shared memory is checked only from Linux 6.11 on");
}

static int nameless_file(const char *folder)
{
    char path[256];
    snprintf(path, sizeof path, "%s/pindown-test-XXXXXX", folder);
    const int fd = mkstemp(path);
    if (fd < 0)
        test_skip("cannot make a file in %s: %s", folder, strerror(errno));
    CHECK_EQ(unlink(path), 0);
    return fd;
}

static char *map_file(int fd, int flags)
{
    CHECK(fd < 0 || ftruncate(fd, (off_t)(PAGES * unit)) == 0);
    char *const mapped = mmap(NULL, PAGES * unit, READ_WRITE, flags, fd, 0);
    CHECK(mapped != MAP_FAILED);
    return mapped;
}

static void make_pool(enum medium medium)
{
    const char *const mount = getenv("TEST_HUGETLBFS");
    if (medium >= HUGE_MEMFD && !(getenv("TEST_HUGE_PAGES") && mount))
        test_skip("needs huge pages that are set aside");
    unit = medium >= HUGE_MEMFD ? pages(1) / 8 * pages(1) : pages(1);
    const unsigned huge = MFD_HUGETLB | (unsigned)__builtin_ctzl(unit) << HUGE_SHIFT;
    if (medium == MEMFD || medium == HUGE_MEMFD)
        file = memfd_create("pool", medium == MEMFD ? 0 : huge);
    else if (medium != SHARED_ANONYMOUS)
        file = nameless_file(medium == DEV_SHM || !mount ? "/dev/shm" : mount);
    pool = map_file(file, MAP_SHARED | (file < 0 ? MAP_ANONYMOUS : 0));
}

static char *at(size_t index)
{
    return pool + index * unit;
}

/* These check the bytes, and return whether the get was a hit. */
static bool use_as(void *addr, size_t len, unsigned access, unsigned flags)
{
    const struct pindown_request request = {sizeof request, addr, len, access, flags};
    const size_t pins = fixture.pins;
    struct pindown_ref *ref;
    CHECK_OK(pindown_get_ex(fixture.cache, &request, &ref));
    fixture_check(&fixture, ref, addr, len);
    pindown_put(ref);
    return fixture.pins == pins;
}

static bool use(size_t index)
{
    return fixture_use(&fixture, at(index), pages(1));
}

static bool use_trusted(size_t index)
{
    return use_as(at(index), pages(1), PINDOWN_LOCAL_WRITE, PINDOWN_REQUEST_SHARED);
}

static bool is_cached(void *addr, unsigned access)
{
    use_as(addr, pages(1), access, 0);
    const bool hit = use_as(addr, pages(1), access, 0);
    /* What is not cached must end at its put, as programs may rely on. */
    CHECK_EQ(fixture.live, hit);
    CHECK_OK(pindown_invalidate(fixture.cache, addr, pages(1)));
    return hit;
}

static void punch(size_t index)
{
    CHECK_EQ(fallocate(file, PUNCH, (off_t)(index * unit), (off_t)unit), 0);
}

static void remove_page(size_t index)
{
    CHECK_EQ(madvise(at(index), unit, MADV_REMOVE), 0);
}

static void truncate_from(size_t index)
{
    CHECK(ftruncate(file, (off_t)(index * unit)) == 0 &&
          ftruncate(file, (off_t)(PAGES * unit)) == 0);
}

/* It also stores to the page, so that the file has a new one there. */
static void in_other_process(void (*release)(size_t index), size_t index)
{
    const pid_t child = child_start();
    if (child == 0) {
        release(index);
        *at(index) = 1;
        child_done();
    }
    child_wait(child);
}

static size_t mappings_of(const char *name)
{
    FILE *const maps = fopen("/proc/self/maps", "r");
    CHECK(maps);
    size_t count = 0;
    for (char line[512]; fgets(line, sizeof line, maps);)
        count += strstr(line, name) != NULL;
    fclose(maps);
    return count;
}

static void expect_releases_caught(void)
{
    void (*const releases[])(size_t index) = {remove_page, punch, truncate_from};
    CHECK(!use(0) && !use(PAGES - 1));
    for (size_t i = 0; i < (file < 0 ? 1 : COUNT_OF(releases)); i++) {
        CHECK(use(PAGES - 1));
        in_other_process(releases[i], PAGES - 1);
        CHECK(!use(PAGES - 1) && use(0));
    }
    fixture_close(&fixture);
}

TEST_EACH(another_process_releases_pages, media)
{
    make_pool(variant);
    open_cache(PINDOWN_MONITOR_AUTO);
    expect_releases_caught();
}

TEST_EACH(another_process_releases_pages_under, detecting_monitors)
{
    make_pool(MEMFD);
    open_cache(variant);
    expect_releases_caught();
}

/* As RHEL 8 has it: no userfaultfd, no ioctl on /proc, and no MADV_POPULATE_READ. */
TEST_EACH(another_process_releases_pages_on_an_old_kernel, media)
{
    make_pool(variant);
    deny_call(SYS_ioctl, ENOTTY);
    deny_populating();
    open_cache(PINDOWN_MONITOR_MEMHOOKS);
    expect_releases_caught();
}

TEST(another_process_releases_pages_of_an_ordinary_user)
{
    become_ordinary_user();
    CHECK_EQ(prctl(PR_SET_DUMPABLE, 1), 0);
    make_pool(MEMFD);
    open_cache(PINDOWN_MONITOR_AUTO);
    expect_releases_caught();
}

TEST_EACH(a_hit_is_only_about_its_own_pages, media)
{
    make_pool(variant);
    open_cache(PINDOWN_MONITOR_AUTO);
    struct pindown_ref *const whole = fixture_get(&fixture, pool, 2 * unit, PINDOWN_LOCAL_WRITE);
    CHECK_EQ(pindown_ref_stale(whole), 0);
    in_other_process(remove_page, 1);
    CHECK(use(0));
    CHECK_EQ(pindown_ref_stale(whole), 1);
    CHECK(!use(1));
}

TEST_EACH(no_later_miss_and_no_mlockall_hides_a_loss, media)
{
    make_pool(variant);
    open_cache(PINDOWN_MONITOR_AUTO);
    CHECK(!use(1) && !use(3) && !use(5));
    for (size_t index = 1; index <= 5; index += 2)
        in_other_process(remove_page, index);
    /* A fault maps the pages around it too. */
    CHECK(!use(2) && !use(1));
    CHECK(!use_as(at(3), pages(1), PINDOWN_REMOTE_READ, PINDOWN_REQUEST_SHARED) && !use(3));
    /* It fails for an ordinary user, whose limit is far below the address space. */
    if (mlockall(MCL_CURRENT) == 0)
        munlockall();
    CHECK(!use(5) && use(2));
}

TEST(a_process_that_locks_all_new_mappings_is_checked_too)
{
    make_pool(SHARED_ANONYMOUS);
    open_cache(PINDOWN_MONITOR_AUTO);
    CHECK_EQ(mlock(pool, PAGES * unit), 0);
    CHECK_EQ(mlockall(MCL_FUTURE), 0);
    const size_t locked = read_number("/proc/self/status", "VmLck:");
    CHECK(!use(1) && use(1));
    CHECK_OP(read_number("/proc/self/status", "VmLck:"), <, locked + PAGES * unit / 1024);
    in_other_process(remove_page, 1);
    CHECK(!use(1));
}

TEST(stores_writes_and_growth_are_no_release)
{
    make_pool(MEMFD);
    open_cache(PINDOWN_MONITOR_AUTO);
    CHECK(!use(1));
    CHECK_EQ(pwrite(file, "new", 3, (off_t)unit), 3);
    CHECK_EQ(ftruncate(file, (off_t)(PAGES * unit)), 0);
    CHECK_EQ(fallocate(file, 0, 0, (off_t)(2 * PAGES * unit)), 0);
    punch(0);
    remove_page(2);
    truncate_from(2);
    CHECK(use(1));
}

static const char *const policies[] = {"auto", "check", "trust", "never", NULL};

TEST_EACH(the_default_caches_only_where_nobody_can_tell, policies)
{
    const bool all = variant == PINDOWN_SHARED_CHECK || variant == PINDOWN_SHARED_TRUST;
    make_pool(MEMFD);
    setenv("PINDOWN_SHARED", policies[variant], 1);
    open_cache(PINDOWN_MONITOR_AUTO);
    CHECK_EQ(is_cached(pool, PINDOWN_LOCAL_WRITE), variant != PINDOWN_SHARED_NEVER);
    CHECK_EQ(is_cached(pool, PINDOWN_REMOTE_READ), all);
    char *const sealable = map_file(memfd_create("sealable", MFD_ALLOW_SEALING), MAP_SHARED);
    CHECK_EQ(is_cached(sealable, 0), all);
    CHECK_EQ(fixture_stats(&fixture).uncached[PINDOWN_UNCACHED_SHARED] == 0, all);
    if (!all)
        expect_warning("PINDOWN_SHARED=check or pindown_options.shared, add an arena");
}

TEST(an_implied_remote_right_counts_as_asked_for)
{
    make_pool(MEMFD);
    fixture.backend.implied_always = PINDOWN_REMOTE_READ;
    open_cache(PINDOWN_MONITOR_AUTO);
    CHECK(!use(0) && !use(0) && fixture.live == 0);
    CHECK(!use_trusted(0) && use(0));
    in_other_process(punch, 0);
    CHECK(!use(0));
}

TEST(the_option_overrides_the_variable_and_a_bad_value_is_named)
{
    fixture.pins_nothing = true;
    setenv("PINDOWN_SHARED", "always", 1);
    CHECK_EQ(fixture_try_open(&fixture, PINDOWN_MONITOR_MANUAL), -EINVAL);
    CHECK(strstr(pindown_last_error(), "PINDOWN_SHARED"));
    fixture.options.shared = PINDOWN_SHARED_NEVER + 1;
    CHECK_EQ(fixture_try_open(&fixture, PINDOWN_MONITOR_MANUAL), -EINVAL);
    fixture.options.shared = PINDOWN_SHARED_CHECK;
    make_pool(MEMFD);
    open_cache(PINDOWN_MONITOR_AUTO);
    CHECK(is_cached(pool, PINDOWN_REMOTE_WRITE));
}

TEST(the_manual_monitor_caches_none_by_default)
{
    make_pool(MEMFD);
    fixture_open(&fixture, PINDOWN_MONITOR_MANUAL);
    CHECK(!is_cached(pool, 0));
}

TEST(a_memfd_can_be_sealed_once_it_is_unmapped_and_is_cached_once_it_cannot)
{
    unit = pages(1);
    open_cache(PINDOWN_MONITOR_AUTO);
    file = memfd_create("sealable", MFD_ALLOW_SEALING);
    pool = map_file(file, MAP_SHARED);
    CHECK(!use(0) && !use(0));
    unmap(pool, PAGES * unit);
    CHECK_EQ(fcntl(file, F_ADD_SEALS, F_SEAL_WRITE), 0);

    file = memfd_create("sealed", MFD_ALLOW_SEALING);
    pool = map_file(file, MAP_SHARED);
    CHECK_EQ(fcntl(file, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SEAL), 0);
    CHECK(!use(0) && use(0));
}

/* Another process may have a descriptor, and seal it. Only root can still find out. */
TEST(a_memfd_whose_descriptor_is_closed_is_cached_only_on_request)
{
    become_ordinary_user();
    CHECK_EQ(prctl(PR_SET_DUMPABLE, 1), 0);
    make_pool(MEMFD);
    CHECK_EQ(close(file), 0);
    open_cache(PINDOWN_MONITOR_AUTO);
    CHECK(!is_cached(pool, 0));
    fixture_close(&fixture);
    fixture.options.shared = PINDOWN_SHARED_CHECK;
    open_cache(PINDOWN_MONITOR_AUTO);
    CHECK(!use(0) && use(0));
    in_other_process(remove_page, 0);
    CHECK(!use(0));
}

/* io_uring refuses these pages, so the count of pins must do. */
TEST_EACH(a_disk_file_is_checked_on_request_if_the_device_only_reads, policies)
{
    unit = pages(1);
    file = nameless_file(".");
    if (fcntl(file, F_GET_SEALS) >= 0 || !has_maps_query())
        test_skip("needs Linux 6.11, and the current folder on a disk");
    pool = map_file(file, MAP_SHARED);
    fixture.pins_nothing = true;
    fixture.options.shared = (uint64_t)variant;
    open_cache(PINDOWN_MONITOR_AUTO);
    CHECK_EQ(is_cached(pool, PINDOWN_LOCAL_WRITE), variant == PINDOWN_SHARED_TRUST);
    CHECK_EQ(is_cached(pool, 0),
             variant == PINDOWN_SHARED_CHECK || variant == PINDOWN_SHARED_TRUST);
    CHECK(!use_as(pool, unit, 0, 0));
    if (variant == PINDOWN_SHARED_TRUST)
        truncate_from(0);
    else
        in_other_process(truncate_from, 0);
    CHECK(!use_as(pool, unit, 0, 0));
    if (variant == PINDOWN_SHARED_CHECK)
        expect_warning("that the device may write to");
}

TEST(a_private_mapping_is_checked_if_its_pages_are_copies)
{
    make_pool(MEMFD);
    pool = map_file(file, MAP_PRIVATE);
    open_cache(PINDOWN_MONITOR_AUTO);
    CHECK(!is_cached(pool, 0));
    CHECK(!use(1) && use(1));
    in_other_process(truncate_from, 1);
    CHECK(!use(1));
    CHECK_EQ(madvise(at(1), unit, MADV_DONTNEED), 0);
    CHECK(!use(1));
}

TEST(a_range_of_two_files_is_not_cached)
{
    make_pool(MEMFD);
    CHECK(mmap(at(1), unit, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == at(1));
    open_cache(PINDOWN_MONITOR_AUTO);
    CHECK(!fixture_use(&fixture, pool, 2 * unit) && fixture.live == 0);
    expect_warning("several files in one range");
}

TEST(a_mapping_that_is_split_is_one_file_all_the_same)
{
    make_pool(MEMFD);
    CHECK_EQ(madvise(at(2), unit, MADV_DONTDUMP), 0);
    open_cache(PINDOWN_MONITOR_AUTO);
    struct pindown_ref *const first = fixture_get(&fixture, at(1), unit, 0);
    CHECK(!fixture_use(&fixture, pool, 4 * unit) && use(3));
    CHECK_EQ(pindown_ref_stale(first), 0);
    in_other_process(punch, 3);
    CHECK(!use(3));
}

TEST(a_process_that_is_not_dumpable_caches_none_and_says_why)
{
    become_ordinary_user();
    make_pool(MEMFD);
    open_cache(PINDOWN_MONITOR_AUTO);
    CHECK_EQ(prctl(PR_SET_DUMPABLE, 0), 0);
    CHECK(!is_cached(pool, 0));
    expect_warning("/proc/self/pagemap");
    CHECK_EQ(prctl(PR_SET_DUMPABLE, 1), 0);
    CHECK(is_cached(pool, 0));
}

TEST(a_limit_on_address_space_is_left_to_the_program)
{
    unit = (size_t)64 << 20;
    pool = map_file(memfd_create("pool", 0), MAP_SHARED);
    open_cache(PINDOWN_MONITOR_AUTO);
    set_limit(RLIMIT_AS,
              (read_number("/proc/self/status", "VmSize:") << 10) + PAGES * unit * 3 / 2);
    CHECK(!is_cached(pool, 0));
    expect_warning("RLIMIT_AS");
    unmap(map(PAGES * unit), PAGES * unit);
}

static int descriptor_of(const char *name)
{
    for (int fd = 0; fd < 1024; fd++) {
        char link[32], path[64] = "";
        snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
        if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, name))
            return fd;
    }
    FAIL("%s is not open", name);
}

static const char *const sources[] = {"scan", "read", NULL};

/* The file that takes its number says "present" of every page. */
TEST_EACH(a_descriptor_that_is_closed_or_reused_gives_a_miss, sources)
{
    make_pool(MEMFD);
    if (variant == 1)
        deny_call(SYS_ioctl, ENOTTY);
    open_cache(PINDOWN_MONITOR_MEMHOOKS);
    CHECK(!use(0) && use(0));
    const int liar = memfd_create("liar", 0);
    static unsigned char ones[4096];
    memset(ones, 0xff, sizeof ones);
    FILE *const maps = fopen("/proc/self/maps", "r");
    for (char line[512]; fgets(line, sizeof line, maps);)
        if (strstr(line, "memfd:pool"))
            CHECK(pwrite(liar, ones, sizeof ones, (off_t)(strtoull(line, NULL, 16) / unit * 8)) >
                  0);
    fclose(maps);
    CHECK(dup2(liar, descriptor_of("pagemap")) >= 0);
    in_other_process(punch, 0);
    CHECK(!use(0) && use(0));
    CHECK_EQ(close(descriptor_of("pagemap")), 0);
    CHECK(!use(0) && use(0));
}

TEST(a_child_has_no_witness_and_checks_its_own_pages)
{
    make_pool(MEMFD);
    open_cache(PINDOWN_MONITOR_AUTO);
    const size_t descriptors = count_descriptors();
    CHECK(!use(0) && mappings_of("memfd:pool") == 2);
    const pid_t child = child_start();
    if (child == 0) {
        CHECK(mappings_of("memfd:pool") == 1 && count_descriptors() < descriptors);
        fixture = (struct fixture){0};
        open_cache(PINDOWN_MONITOR_AUTO);
        CHECK(!use(1) && use(1));
        in_other_process(punch, 1);
        CHECK(!use(1));
        child_done();
    }
    child_wait(child);
    CHECK(use(0));
}

TEST_EACH(a_witness_goes_with_its_mapping_or_at_a_trim, detecting_monitors)
{
    make_pool(MEMFD);
    open_cache(variant);
    CHECK(!use(0));
    CHECK_OK(pindown_trim(fixture.cache));
    CHECK_EQ(mappings_of("memfd:pool"), 1);

    CHECK(!use(0) && !use(PAGES - 1));
    unmap(at(PAGES - 1), unit);
    CHECK(use(0));
    in_other_process(punch, 0);
    CHECK(!use(0));
    unmap(pool, (PAGES - 1) * unit);
    /* Without a hook, the next miss unmaps it. */
    if (variant == PINDOWN_MONITOR_USERFAULTFD)
        fixture_use(&fixture, map(pages(1)), pages(1));
    CHECK_EQ(mappings_of("memfd:pool"), 0);
}

TEST(a_witness_keeps_out_of_the_programs_holes)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    fixture_expect_working(&fixture);
    const size_t size = unit = (size_t)1 << 20;
    pool = map_file(memfd_create("pool", 0), MAP_SHARED);
    char *const hole = map(64 * size);
    unmap(hole, 64 * size);
    CHECK(!use(0));
    map_at(hole, 64 * size);
    CHECK_EQ(mappings_of("memfd:pool"), 2);
}

static const char *const ways_to_trust[] = {"flag", "option", "variable", NULL};

static void truncate_by_path(size_t index)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    CHECK(truncate(path, (off_t)(index * unit)) == 0 && truncate(path, (off_t)(PAGES * unit)) == 0);
}

static void punch_by_syscall(size_t index)
{
    CHECK_EQ(syscall(SYS_fallocate, file, PUNCH, index * unit, unit), 0);
}

static void remove_through_alias(size_t index)
{
    char *const alias = mmap(NULL, unit, READ_WRITE, MAP_SHARED, file, (off_t)(index * unit));
    CHECK(alias != MAP_FAILED && madvise(alias, unit, MADV_REMOVE) == 0);
}

/* On arm64, the fallocate() of glibc 2.41 and later has none. */
static bool has_hooks_on_truncation(void)
{
#if defined(__aarch64__) && defined(__GLIBC__)
    char version[32] = "";
    confstr(_CS_GNU_LIBC_VERSION, version, sizeof version);
    if (strverscmp(version, "glibc 2.41") >= 0)
        return false;
#endif
    const uint32_t uses = fixture_info(&fixture).uses;
    return uses & PINDOWN_USES_HOOKS && !(uses & PINDOWN_USES_PROBE);
}

static void *do_nothing(void *unused)
{
    return unused;
}

TEST_EACH(trusted_memory_is_fast_and_sees_this_processs_releases, ways_to_trust)
{
    void (*const releases[])(size_t index) = {punch, punch_by_syscall, truncate_from,
                                              truncate_by_path, remove_through_alias};
    bool (*const get)(size_t index) = variant == 0 ? use_trusted : use;
    make_pool(MEMFD);
    fixture.options.shared = variant == 1 ? PINDOWN_SHARED_TRUST : 0;
    if (variant == 2)
        setenv("PINDOWN_SHARED", " Trust ", 1);
    open_cache(PINDOWN_MONITOR_AUTO);
    CHECK(!get(0) && !get(PAGES - 1) && get(0));
    /* libc has one path for a process that has had threads, and one for any other. */
    for (int threaded = 0; threaded < 2; threaded++) {
        for (size_t i = 0; i < COUNT_OF(releases); i++) {
            releases[i](PAGES - 1);
            CHECK(!get(PAGES - 1) && get(PAGES - 1) && get(0));
        }
        thread_join(thread_start(do_nothing, NULL));
    }
    const int other = memfd_create("other", 0);
    CHECK(ftruncate(other, (off_t)unit) == 0 && ftruncate(other, 0) == 0);
    const uint64_t fast = fixture_stats(&fixture).fast_hits;
    CHECK(get(0));
    if (has_hooks_on_truncation())
        CHECK_EQ(fixture_stats(&fixture).fast_hits, fast + 1);
    else
        expect_warning("each hit on shared memory makes system calls");
}

static void *punch_until_cancelled(void *unused)
{
    for (;;)
        punch(0);
    return unused;
}

TEST(fallocate_keeps_its_errors_and_stays_a_cancellation_point)
{
    make_pool(MEMFD);
    open_cache(PINDOWN_MONITOR_AUTO);
    CHECK(!use_trusted(1));
    CHECK(fallocate(-1, PUNCH, 0, 1) == -1 && errno == EBADF);
    CHECK(fallocate(file, PUNCH, (off_t)unit, -1) == -1 && errno == EINVAL);
    CHECK(truncate("/", 0) == -1 && errno == EISDIR);
#ifdef __GLIBC__
    const pthread_t thread = thread_start(punch_until_cancelled, NULL);
    void *result;
    usleep(1000);
    CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0);
    CHECK(result == PTHREAD_CANCELED);
#else
    (void)punch_until_cancelled;
#endif
    CHECK(use_trusted(1));
}

TEST(what_is_trusted_is_still_checked_for_gets_that_do_not_vouch)
{
    make_pool(MEMFD);
    open_cache(PINDOWN_MONITOR_AUTO);
    CHECK(!use_as(pool, PAGES * unit, PINDOWN_REMOTE_WRITE, PINDOWN_REQUEST_SHARED));
    CHECK(use_as(at(1), unit, PINDOWN_REMOTE_WRITE, 0));
    in_other_process(punch, 1);
    CHECK(!use_as(at(1), unit, PINDOWN_REMOTE_WRITE, 0));
}

TEST(a_get_vouches_only_for_its_own_bytes_and_only_from_now_on)
{
    make_pool(MEMFD);
    open_cache(PINDOWN_MONITOR_AUTO);
    CHECK(!fixture_use(&fixture, pool, 2 * unit) && use_trusted(0));
    in_other_process(punch, 1);
    CHECK(!use_trusted(1));

    CHECK(!use(4) && use_trusted(4));
    const uint64_t fast = fixture_stats(&fixture).fast_hits;
    CHECK(use_trusted(4));
    if (has_hooks_on_truncation())
        CHECK_EQ(fixture_stats(&fixture).fast_hits, fast + 1);
}

TEST(trusted_memory_with_no_hook_and_no_check_is_warned_of)
{
    make_pool(MEMFD);
    fixture.options.shared = PINDOWN_SHARED_NEVER;
    open_cache(PINDOWN_MONITOR_USERFAULTFD);
    CHECK(!use_trusted(0) && use_trusted(0));
    expect_warning("own truncation");
}

TEST(a_backend_that_pins_nothing_has_nothing_faulted_in)
{
    make_pool(MEMFD);
    fixture.pins_nothing = true;
    fixture.backend.flags = PINDOWN_BACKEND_ON_DEMAND;
    open_cache(PINDOWN_MONITOR_AUTO);
    CHECK(!use(0) && use(0) && !use_trusted(1));
    CHECK_EQ(lseek(file, 0, SEEK_DATA), -1);
}

TEST_EACH(an_arena_gets_a_new_key_after_another_processs_release, media)
{
    make_pool(variant);
    open_cache(PINDOWN_MONITOR_AUTO);
    const struct pindown_request request = {sizeof request, pool, 2 * unit, PINDOWN_REMOTE_WRITE,
                                            0};
    struct pindown_arena *arena;
    CHECK_OK(pindown_arena_add(fixture.cache, &request, &arena));
    CHECK(use(0) && use_as(at(1), 8, PINDOWN_REMOTE_WRITE, 0));
    in_other_process(remove_page, 1);
    CHECK(!use(1) && use(0));
    CHECK(fixture.pins == 2 && fixture.live_bytes == 2 * unit);
    fixture_close(&fixture);
}
