/* SPDX-License-Identifier: MIT */
/*
 * Tests that the cache tells anonymous, shared, file and inaccessible mappings apart, both with
 * PROCMAP_QUERY and with the text of /proc/self/maps that older kernels need.
 */
#include "recorder.h"

#include <pindown/monitor.h>

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { DEEP = 2 * PATH_MAX / NAME_MAX };

static const char *const sources[] = {"query", "text", NULL};

/* Denying ioctl() forces the text. A userfaultfd needs ioctl() too, so this uses "memhooks". */
static void open_with_source(int source)
{
    if (source == 1)
        deny_call(SYS_ioctl, ENOTTY);
    recorder.options.shared = PINDOWN_SHARED_NEVER;
    open_cache(PINDOWN_MONITOR_MEMHOOKS);
}

/*
 * Opens a new file below "depth" folders, which can make its path longer than PATH_MAX, and then
 * removes the file and the folders.
 */
static int open_deep_file(int top, size_t depth, const char *name)
{
    char step[NAME_MAX + 1] = "";
    memset(step, 'd', NAME_MAX);
    int folders[DEEP + 1] = {top};
    for (size_t i = 0; i < depth; i++) {
        CHECK_EQ(mkdirat(folders[i], step, 0700), 0);
        folders[i + 1] = openat(folders[i], step, O_RDONLY | O_DIRECTORY);
    }
    const int file = openat(folders[depth], name, O_RDWR | O_CREAT | O_EXCL, 0600);
    CHECK(file >= 0 && unlinkat(folders[depth], name, 0) == 0);
    for (size_t i = depth; i > 0; i--)
        CHECK(close(folders[i]) == 0 && unlinkat(folders[i - 1], step, AT_REMOVEDIR) == 0);
    return file;
}

static void check_file_and_neighbour(int file)
{
    CHECK_EQ(ftruncate(file, (off_t)page), 0);
    for (int kind = MAP_SHARED; kind <= MAP_PRIVATE; kind++) {
        char *const buffer = map_pages(2);
        CHECK(mmap(buffer, page, PROT_READ, kind | MAP_FIXED, file, 0) == buffer);
        const uint64_t refused = stats().uncached[PINDOWN_UNCACHED_SHARED];
        CHECK(!use(buffer, page, 0)->live);
        CHECK_EQ(stats().uncached[PINDOWN_UNCACHED_SHARED], refused + 1);
        CHECK(use(buffer + page, page, 0)->live);
    }
}

TEST_EACH(no_path_makes_a_file_pass_for_anonymous_memory_or_hides_the_next_mapping, sources)
{
    static const char *const names[] = {"[heap]", " ", "SYSV00000000", "anon_hugepage",
                                        "x\n0-ffffffffffff rw-p 00000000 00:00 0"};
    open_with_source(variant);
    char path[] = "/tmp/pindown-kinds-XXXXXX";
    CHECK(mkdtemp(path));
    const int folder = open(path, O_RDONLY | O_DIRECTORY);
    int files[2 * COUNT_OF(names)];
    for (size_t i = 0; i < COUNT_OF(files); i++)
        files[i] = open_deep_file(folder, i % 2 * DEEP, names[i / 2]);
    CHECK_EQ(rmdir(path), 0);
    for (size_t i = 0; i < COUNT_OF(files); i++)
        check_file_and_neighbour(files[i]);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        check_file_and_neighbour(memfd_create(names[i], 0));
}

TEST_EACH(a_mapping_is_found_behind_twenty_thousand_others, sources)
{
    enum { MAPPINGS = 20000 };
    open_with_source(variant);
    char *const buffer = map_pages(MAPPINGS + 2), *const last = buffer + MAPPINGS * page;
    for (size_t i = 1; i < MAPPINGS; i += 2)
        CHECK_EQ(mprotect(buffer + i * page, page, PROT_NONE), 0);
    CHECK(mmap(last, page, PROT_READ, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == last);
    CHECK(!use(last, page, 0)->live);
    CHECK_EQ(stats().uncached[PINDOWN_UNCACHED_SHARED], 1);
    CHECK(use(last + page, page, 0)->live);
}

TEST_EACH(a_detach_ends_all_of_the_segment_and_nothing_past_it, sources)
{
    open_with_source(variant);
    char *const buffer = map_pages(6), *const segment = buffer + page;
    const int id = shmget(IPC_PRIVATE, 4 * page, 0600);
    if (id < 0)
        test_skip("no SysV shared memory: %s", strerror(errno));
    const void *const attached = shmat(id, segment, SHM_REMAP);
    CHECK(shmctl(id, IPC_RMID, NULL) == 0 && attached == segment);
    CHECK_EQ(mprotect(segment + page, page, PROT_READ), 0);
    for (size_t i = 0; i < 6; i++)
        CHECK(use(buffer + i * page, page, 0)->live);
    CHECK_EQ(shmdt(segment), 0);
    for (size_t i = 0; i < 6; i++)
        CHECK_EQ(cached(buffer + i * page, page, 0), i == 0 || i == 5);
}

/* A GPU's driver keeps its addresses in such a mapping, and reuses them with no call that we see.
 */
TEST_EACH(inaccessible_memory_is_cached_only_under_manual, caching_monitors)
{
    open_cache(variant);
    char *const gpu = map_pages_as(2, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS);
    const bool manual = variant == PINDOWN_MONITOR_MANUAL;
    for (int round = 0; round < 2; round++) {
        use(gpu, 8, 0);
        pindown_put(hold_with(gpu + page, 8, 0, PINDOWN_REQUEST_SHARED));
    }
    CHECK_EQ(stats().hits, manual ? 2 : 0);
    CHECK_EQ(stats().uncached[PINDOWN_UNCACHED_INACCESSIBLE], manual ? 0 : 4);
    CHECK_EQ(recorder.live, manual ? 2 : 0);

    CHECK_EQ(mprotect(gpu, page, PROT_READ), 0);
    use(gpu, 2 * page, 0);
    CHECK_EQ(cached(gpu, 2 * page, 0), manual);
    use(gpu, 8, 0);
    CHECK(cached(gpu, 8, 0));
}

TEST_EACH(a_known_mapping_does_not_vouch_for_inaccessible_memory, detecting_monitors)
{
    open_cache(variant);
    char *const reserve = map_pages_as(4, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS);
    const struct pindown_watcher_options options = {.size = sizeof options, .monitor = variant};
    struct pindown_watcher *watcher;
    struct pindown_watch *watch;
    CHECK_OK(pindown_watcher_open(&options, &watcher));
    CHECK_OK(pindown_watch_add(watcher, reserve, 8, 0, NULL, &watch));
    use(reserve + page, 8, 0);
    CHECK(!cached(reserve + page, 8, 0));

    /* Only a hook sees a change of protection. */
    if (variant == PINDOWN_MONITOR_USERFAULTFD)
        return;
    char *const array = map_pages(4);
    use(array, 8, 0);
    CHECK_EQ(mprotect(array + 2 * page, page, PROT_NONE), 0);
    use(array + 2 * page, 8, 0);
    CHECK(!cached(array + 2 * page, 8, 0));
    CHECK(cached(array, 8, 0));
}
