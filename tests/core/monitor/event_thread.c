/* SPDX-License-Identifier: MIT */
/*
 * Tests that calls through libc do not wait for the event thread, and that this thread inherits no
 * CPU affinity or priority that would starve it.
 */
#include "fixture.h"

#include <dirent.h>
#include <errno.h>
#include <malloc.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static const char *const with_both[] = {"auto", "strict", NULL};
static struct fixture fixture;
static pid_t event_thread;

static void read_task_file(pid_t thread, const char *name, char *text, size_t size)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/self/task/%d/%s", thread, name);
    FILE *const file = fopen(path, "r");
    text[file ? fread(text, 1, size - 1, file) : 0] = '\0';
    if (file)
        fclose(file);
}

static void open_with_thread(int monitor)
{
    if (!hooks_should_work() || !events_should_work())
        test_skip("this needs both hooks and userfaultfd");
    fixture_open(&fixture, monitor);
    DIR *const tasks = opendir("/proc/self/task");
    CHECK(tasks);
    for (const struct dirent *task; (task = readdir(tasks));) {
        char name[32];
        const pid_t thread = (pid_t)strtol(task->d_name, NULL, 10);
        read_task_file(thread, "comm", name, sizeof name);
        if (strcmp(name, "pindown\n") == 0)
            event_thread = thread;
    }
    closedir(tasks);
    CHECK(event_thread);
}

/* How often the event thread has gone back to sleep. Each event that it reads adds one. */
static size_t wakeups(void)
{
    static const char label[] = "\nvoluntary_ctxt_switches:";
    char status[4096];
    /*
     * Wait for the same count twice from a sleeping thread, since the kernel sets the state before
     * it counts the switch.
     */
    for (size_t last = SIZE_MAX;; usleep(1000)) {
        read_task_file(event_thread, "status", status, sizeof status);
        const size_t count = strtoul(strstr(status, label) + strlen(label), NULL, 10);
        if (count == last && strstr(status, "State:\tS"))
            return count;
        last = count;
    }
}

static char *map_monitored(size_t len)
{
    char *const array = map_apart(len);
    fixture_use(&fixture, array, 8);
    CHECK(fixture_use(&fixture, array, 8));
    return array;
}

/*
 * The mremap() has no room to grow, so it gives ENOMEM if the range is one mapping, and EFAULT if
 * it is split. It bypasses libc, so that no hook can mend a split first.
 */
static void expect_one_mapping(char *array, size_t len)
{
    const long grown =
        raw_syscall(SYS_mremap, (long)array, (long)len, (long)(len + pages(1)), 0, 0, 0);
    CHECK(grown == -1);
    CHECK_EQ(errno, ENOMEM);
}

static void expect_monitored(char *page)
{
    fixture_use(&fixture, page, 8);
    CHECK(fixture_use(&fixture, page, 8));
    const size_t before = wakeups();
    CHECK_EQ(raw_syscall(SYS_madvise, (long)page, (long)pages(1), MADV_DONTNEED, 0, 0, 0), 0);
    CHECK(!fixture_use(&fixture, page, 8));
    CHECK_OP(wakeups(), >, before);
}

TEST_EACH(a_discard_needs_no_event_and_leaves_the_mapping_whole_and_monitored, with_both)
{
    open_with_thread(variant);
    const size_t len = pages(2048);
    char *const array = map_monitored(len);
    const size_t before = wakeups();
    for (size_t count = 1; count < 2048; count *= 2) {
        fixture_use(&fixture, array + pages(count), 8);
        CHECK_EQ(madvise(array + pages(count), pages(count), MADV_DONTNEED), 0);
        CHECK(!fixture_use(&fixture, array + pages(count), 8));
        CHECK_EQ(madvise(array + pages(count), pages(count) - 1, MADV_FREE), 0);
        CHECK_EQ(madvise(array + pages(count) + 1, pages(1), MADV_DONTNEED), -1);
        expect_one_mapping(array, len);
    }
    CHECK(fixture_use(&fixture, array, 8));
    CHECK_EQ(wakeups(), before);
    expect_monitored(array + pages(1));
    expect_monitored(array + len - pages(1));
    fixture_close(&fixture);
}

TEST_EACH(a_discard_of_many_ranges_or_mappings_needs_no_event, with_both)
{
    enum { COUNT = 40 };
    open_with_thread(variant);
    char *const array = map_apart(pages(2 * COUNT));
    struct iovec ranges[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        ranges[i] = (struct iovec){array + pages(2 * i), pages(1)};
        CHECK_EQ(mprotect(array + pages(2 * i + 1), pages(1), PROT_READ), 0);
        fixture_use(&fixture, ranges[i].iov_base, 8);
    }
    const size_t before = wakeups();
    const int self = (int)syscall(NR_PIDFD_OPEN, getpid(), 0);
    const long advised = syscall(NR_PROCESS_MADVISE, self, ranges, COUNT, MADV_DONTNEED, 0);
    /* Kernels before 6.13 do not discard by this call. */
    CHECK(advised == (long)pages(COUNT) || (advised == -1 && errno == EINVAL));
    for (size_t i = 0; i < COUNT && advised > 0; i++)
        CHECK(!fixture_use(&fixture, ranges[i].iov_base, 8));
    CHECK_EQ(madvise(array, pages(2 * COUNT), MADV_DONTNEED), 0);
    CHECK_EQ(wakeups(), before);
    for (size_t i = 0; i < COUNT; i++)
        expect_monitored(ranges[i].iov_base);
    fixture_close(&fixture);
}

TEST_EACH(part_of_a_mapping_that_is_resized_in_place_stays_one_with_it, with_both)
{
    open_with_thread(variant);
    char *const array = map_monitored(pages(16));
    const size_t before = wakeups();
    CHECK(mremap(array + pages(8), pages(8), pages(4), 0) == array + pages(8));
    CHECK(mremap(array + pages(8), pages(4), pages(8), 0) == array + pages(8));
    CHECK(mremap(array + pages(4), pages(4), pages(8), 0) == MAP_FAILED);
    expect_one_mapping(array, pages(16));
    CHECK(fixture_use(&fixture, array, 8));
    unmap(array + pages(15), pages(1));
    CHECK_EQ(wakeups(), before);
    expect_monitored(array + pages(14));
    fixture_close(&fixture);
}

TEST_EACH(a_call_that_fails_leaves_the_mapping_whole_and_monitored, with_both)
{
    open_with_thread(variant);
    char *const array = map_monitored(pages(16)), *const other = map_monitored(pages(16));
    CHECK(mremap(other + pages(4), pages(4), pages(4), MREMAP_FIXED, array + pages(4)) ==
          MAP_FAILED);
    CHECK(mmap(array + pages(10), pages(2), PROT_READ, MAP_PRIVATE | MAP_FIXED, -1, 0) ==
          MAP_FAILED);
    expect_one_mapping(array, pages(16));
    expect_one_mapping(other, pages(16));
    expect_monitored(array + pages(4));
    expect_monitored(array + pages(10));
    fixture_close(&fixture);
}

static void step_discard(void *page, uint64_t *random)
{
    *(volatile uint64_t *)page = test_random(random);
    CHECK_EQ(madvise(page, pages(1), MADV_DONTNEED), 0);
}

TEST_EACH(a_fork_or_a_trim_during_discards_leaves_the_mapping_whole, with_both)
{
    open_with_thread(variant);
    char *const array = map_monitored(pages(16));
    struct pindown_ref *const held = fixture_get(&fixture, array, 8, 0);
    struct workers workers = {0};
    workers_add(&workers, 1, step_discard, array + pages(8));
    for (size_t round = rounds(200); round; round--) {
        CHECK_OK(pindown_trim(fixture.cache));
        const pid_t child = child_start();
        if (child == 0) {
            expect_one_mapping(array, pages(16));
            child_done();
        }
        child_wait(child);
    }
    workers_finish(&workers, 1);
    expect_one_mapping(array, pages(16));
    pindown_put(held);
    fixture_close(&fixture);
}

static void *grow_heap_between_trims(void *unused)
{
    void *blocks[100];
    size_t mappings = 0;
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        CHECK((blocks[i] = calloc(1, 64 << 10)));
        fixture_use(&fixture, (char *)blocks[i] + (60 << 10), 8);
        CHECK_OK(pindown_trim(fixture.cache));
        mappings = i ? mappings : count_mappings();
    }
    CHECK_OP(count_mappings(), <, mappings + COUNT_OF(blocks) / 4);
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        free(blocks[i]);
    return unused;
}

TEST_EACH(trims_do_not_cut_up_a_threads_heap, with_both)
{
    open_with_thread(variant);
    thread_join(thread_start(grow_heap_between_trims, NULL));
    fixture_close(&fixture);
}

/*
 * Each round monitors a new mapping, and then makes random calls on what the earlier calls have
 * left of it.
 */
TEST_EACH(no_sequence_of_calls_through_libc_needs_an_event, with_both)
{
    enum { PAGES = 4096, CALLS = 40 };
    open_with_thread(variant);
    uint64_t random = 1;
    const size_t before = wakeups();
    for (size_t round = rounds(100); round; round--) {
        char *const array = map_monitored(pages(PAGES));
        for (int call = 0; call < CALLS; call++) {
            const size_t count = 1 + test_random(&random) % (call % 8 ? 16 : PAGES / 2);
            char *const at = array + pages(test_random(&random) % (PAGES - count));
            char *const other = array + pages(test_random(&random) % (PAGES - count));
            const size_t len = pages(count);
            switch (test_random(&random) % 5) {
            case 0:
                unmap(at, len);
                map_at(at, len);
                break;
            case 1:
                map_at(at, len);
                break;
            case 2:
                CHECK_EQ(madvise(at, len, MADV_DONTNEED), 0);
                break;
            case 3:
                mremap(at, len, len, MREMAP_MAYMOVE | MREMAP_FIXED, other);
                map_at(at, len);
                map_at(other, len);
                break;
            default:
                fixture_use(&fixture, at, 8);
            }
        }
        unmap(array - pages(1), pages(PAGES + 2));
    }
    CHECK_EQ(wakeups(), before);
    expect_monitored(map_apart(pages(1)));
    fixture_close(&fixture);
}

TEST_EACH(the_allocator_needs_no_event, with_both)
{
    enum { BLOCKS = 400, SMALL = 100 << 10, LARGE = 40 << 20 };
    open_with_thread(variant);
    const size_t before = wakeups();
    char *blocks[BLOCKS];
    for (size_t i = 0; i < BLOCKS; i++) {
        CHECK((blocks[i] = malloc(SMALL)));
        if (i % 100 == 0)
            fixture_use(&fixture, blocks[i], 8);
    }
    for (size_t i = 0; i < BLOCKS; i++) {
        free(blocks[i]);
        if (i == BLOCKS - 50)
            malloc_trim(0);
    }
    char *large = malloc(LARGE);
    for (size_t size = LARGE; size < 4 * (size_t)LARGE; size += LARGE) {
        CHECK(large);
        fixture_use(&fixture, large, 8);
        large = realloc(large, size + LARGE);
    }
    fixture_use(&fixture, large, 8);
    free(large);
    CHECK_EQ(wakeups(), before);
    expect_monitored(map_apart(pages(1)));
    fixture_close(&fixture);
}

TEST_EACH(a_monitored_mapping_that_was_moved_without_libc_is_found_again, with_both)
{
    open_with_thread(variant);
    char *const from = map_monitored(pages(4)), *const to = map_apart(pages(4));
    CHECK_EQ(raw_syscall(SYS_mremap, (long)from, (long)pages(4), (long)pages(4),
                         MREMAP_MAYMOVE | MREMAP_FIXED, (long)to, 0),
             (long)to);
    const size_t before = wakeups();
    CHECK_EQ(madvise(to, pages(1), MADV_DONTNEED), 0);
    unmap(to, pages(4));
    CHECK_EQ(wakeups(), before);
    fixture_close(&fixture);
}

static char *_Atomic pieces;
static _Atomic size_t next_piece;
enum { PIECES = 4096 };

static void *unmap_pieces(void *unused)
{
    /* The stride is odd, so every page comes once, and most calls cut a range in two. */
    for (size_t i; (i = next_piece++) < PIECES;)
        map_at(pieces + pages(i * 1237 % PIECES), pages(1));
    return unused;
}

TEST_EACH(threads_that_cut_up_one_mapping_need_no_event, with_both)
{
    open_with_thread(variant);
    const size_t before = wakeups();
    for (size_t round = rounds(20) + 1; round; round--) {
        pieces = map_monitored(pages(PIECES));
        next_piece = 0;
        const pthread_t other = thread_start(unmap_pieces, NULL);
        unmap_pieces(NULL);
        thread_join(other);
        unmap(pieces - pages(1), pages(PIECES + 2));
    }
    CHECK_EQ(wakeups(), before);
    fixture_close(&fixture);
}

static const char *const openers[] = {"bound", "real-time", "idle", "nice", NULL};

TEST_EACH(the_event_thread_inherits_nothing_that_starves_it, openers)
{
    cpu_set_t allowed, one, found;
    CHECK_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    if (variant && geteuid() != 0)
        test_skip("only root may undo a policy or a nice value");
    const struct sched_param priority = {.sched_priority = variant == 1};
    if (variant == 3)
        CHECK_EQ(setpriority(PRIO_PROCESS, 0, 19), 0);
    else if (variant &&
             syscall(SYS_sched_setscheduler, 0, variant == 1 ? SCHED_FIFO : SCHED_IDLE, &priority))
        test_skip("sched_setscheduler: %s", strerror(errno));
    const long own_policy = syscall(SYS_sched_getscheduler, 0);

    open_with_thread(PINDOWN_MONITOR_AUTO);
    CHECK_EQ(sched_getaffinity(event_thread, sizeof found, &found), 0);
    CPU_AND(&found, &found, &allowed);
    CHECK(CPU_EQUAL(&found, &allowed));
    CHECK_EQ(syscall(SYS_sched_getscheduler, event_thread), SCHED_OTHER);
    CHECK_OP(getpriority(PRIO_PROCESS, (id_t)event_thread), <=,
             variant ? 0 : getpriority(PRIO_PROCESS, 0));

    CHECK_EQ(sched_getaffinity(0, sizeof found, &found), 0);
    CHECK(CPU_EQUAL(&found, &one));
    CHECK_EQ(syscall(SYS_sched_getscheduler, 0), own_policy);
    expect_monitored(map_apart(pages(1)));
    fixture_close(&fixture);
}

TEST(the_event_thread_leaves_an_isolated_cpu)
{
    char isolated[16] = "";
    FILE *const list = fopen("/sys/devices/system/cpu/isolated", "r");
    if (!list || !fgets(isolated, sizeof isolated, list) || isolated[0] == '\n')
        test_skip("no CPU is isolated");
    fclose(list);
    const size_t cpu = strtoul(isolated, NULL, 10);
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    if (sched_setaffinity(0, sizeof cpus, &cpus) != 0)
        test_skip("the isolated CPU is not in this cpuset");
    open_with_thread(PINDOWN_MONITOR_AUTO);
    CHECK_EQ(sched_getaffinity(event_thread, sizeof cpus, &cpus), 0);
    CHECK(!CPU_ISSET(cpu, &cpus));
    fixture_close(&fixture);
}
