/* SPDX-License-Identifier: MIT */
/* Implements race.h. Its oracle reads new bytes back through each reference to pinned pages. */
#include "race.h"

#include "cache/invariants.h"
#include "ranges/index.h"
#include "rings.h"
#include "scenarios/memory_calls.h"
#include "support/far_pages.h"
#include "support/harness.h"
#include "support/pinned.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* Pages of the mapping. A guard at each end keeps it from merging with anything else. */
enum { GUARD, NEIGHBOUR, TARGET, NEXT, SPARE, ELSEWHERE, LAST_GUARD = NEIGHBOUR + 256, PAGES };

static struct pindown_options options = {.size = sizeof options};
static struct device *unlimited_device, *two_entry_device, *device;
static char *mapping, *far_page;
static size_t page;
static struct pindown_ref *held;
static struct pindown_arena *arena;
static int file;
static const char *_Atomic failure;
static atomic_bool unmap_begun;

/* An unmap counts as ended when its hole is filled, whether or not the call has returned. */
static pthread_mutex_t oracle_lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned releases_begun, releases_ended;

static char *at(int index)
{
    return mapping + (size_t)index * page;
}

static void count(unsigned *counter)
{
    pthread_mutex_lock(&oracle_lock);
    ++*counter;
    pthread_mutex_unlock(&oracle_lock);
}

static unsigned ended_so_far(void)
{
    pthread_mutex_lock(&oracle_lock);
    const unsigned ended = releases_ended;
    pthread_mutex_unlock(&oracle_lock);
    return ended;
}

/*
 * A get of the target has to give fresh pages only if every release so far had ended when the get
 * began. ended_before is the number that had ended then.
 */
static void verify(struct device *on, const struct pindown_ref *ref, int first, int pages,
                   unsigned ended_before)
{
    pthread_mutex_lock(&oracle_lock);
    const bool must_be_fresh = first != TARGET || releases_begun == ended_before;
    const int seen =
        must_be_fresh ? device_sees_new_bytes(on, ref, at(first), (size_t)pages * page) : 1;
    pthread_mutex_unlock(&oracle_lock);
    if (seen != 1)
        failure = seen ? "a held registration was unpinned" : "the device sees other pages";
}

static void use(struct device *on, int first, int pages)
{
    const unsigned ended_before = ended_so_far();
    struct pindown_ref *ref;
    const int error = pindown_get(on->cache, at(first), (size_t)pages * page, on->access, &ref);
    if (error == -EFAULT && first == TARGET && unmap_begun && ended_before != releases_begun)
        return;
    if (error) {
        printf("      %s\n", pindown_last_error());
        failure = "a get failed";
        return;
    }
    scheduler_stop();
    verify(on, ref, first, pages, ended_before);
    pindown_put(ref);
}

#define SCRIPT(name)                                                                               \
    static void run_##name(void);                                                                  \
    const struct script name = {#name, run_##name, NULL};                                          \
    static void run_##name(void)

SCRIPT(get)
{
    use(device, TARGET, 1);
}

SCRIPT(get_wider)
{
    use(device, TARGET, 2);
}

SCRIPT(get_neighbour)
{
    use(device, NEIGHBOUR, 1);
}

SCRIPT(get_elsewhere)
{
    use(device, ELSEWHERE, 1);
}

SCRIPT(get_in_second_cache)
{
    struct device *const other = pinned_open_with(&options);
    use(other, TARGET, 1);
    pinned_close(other);
}

SCRIPT(put_held)
{
    if (held)
        verify(device, held, TARGET, 1, 0);
    pindown_put(held);
    held = NULL;
}

SCRIPT(invalidate)
{
    CHECK_OK(pindown_invalidate(device->cache, at(TARGET), page));
}

SCRIPT(trim)
{
    CHECK_OK(pindown_trim(device->cache));
}

/* The child inherits whatever locks the stopped threads held, and their unfinished changes. */
SCRIPT(fork_and_get)
{
    const pid_t child = fork();
    if (child == 0) {
        scheduler_detach();
        struct device *const own = pinned_open_with(&options);
        for (int i = 0; i < 2; i++) {
            CHECK(pinned_use(own, at(ELSEWHERE), page) && pinned_use(own, at(ELSEWHERE), page));
            CHECK_EQ(madvise(at(ELSEWHERE), page, MADV_DONTNEED), 0);
        }
        CHECK_EQ(pinned_stats(own).hits, 2);
        CHECK_OK(pindown_close(device->cache));
        _exit(EXIT_SUCCESS);
    }
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    if (status != 0)
        failure = "the forked child failed";
}

#define RELEASE(name, succeeds)                                                                    \
    SCRIPT(name)                                                                                   \
    {                                                                                              \
        count(&releases_begun);                                                                    \
        CHECK(succeeds);                                                                           \
        count(&releases_ended);                                                                    \
        scheduler_stop();                                                                          \
        run_get();                                                                                 \
    }

static bool move_onto_target(void)
{
    void *const source = mmap(NULL, page, READ_WRITE, ANONYMOUS, -1, 0);
    return mremap(source, page, page, MREMAP_MAYMOVE | MREMAP_FIXED, at(TARGET)) == at(TARGET);
}

RELEASE(discard, madvise(at(TARGET), page, MADV_DONTNEED) == 0)
RELEASE(raw_discard,
        raw_syscall(SYS_madvise, (long)at(TARGET), (long)page, MADV_DONTNEED, 0, 0, 0) == 0)
RELEASE(map_over, mmap(at(TARGET), page, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0) == at(TARGET))
RELEASE(raw_map_over, raw_mmap(at(TARGET), page, ANONYMOUS | MAP_FIXED) == at(TARGET))
RELEASE(remap_onto, move_onto_target())

enum { PUNCH = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE };

static bool punch_without_libc(void)
{
    return raw_syscall(SYS_fallocate, file, PUNCH, TARGET * (long)page, (long)page, 0, 0) == 0;
}

/* That miss maps a new page in the witness, where an older entry must not take it for its own. */
SCRIPT(get_with_other_rights)
{
    struct pindown_ref *ref;
    const struct pindown_request other = {sizeof other, at(TARGET), page, PINDOWN_REMOTE_READ,
                                          PINDOWN_REQUEST_SHARED};
    CHECK_OK(pindown_get_ex(device->cache, &other, &ref));
    pindown_put(ref);
}

RELEASE(punch_unseen, punch_without_libc())
RELEASE(punch_and_get_other, punch_without_libc() && (run_get_with_other_rights(), true))
RELEASE(punch, fallocate(file, PUNCH, TARGET *(off_t)page, (off_t)page) == 0)

SCRIPT(remove_arena)
{
    CHECK_OK(pindown_arena_remove(arena));
    arena = NULL;
}

static void begin_unmap(void)
{
    count(&releases_begun);
    unmap_begun = true;
}

SCRIPT(unmap)
{
    begin_unmap();
    CHECK_EQ(munmap(at(TARGET), page), 0);
}

SCRIPT(raw_unmap)
{
    begin_unmap();
    CHECK_EQ(raw_munmap(at(TARGET), page), 0);
}

/* It does not use MAP_FIXED, so that this is like the kernel handing the addresses out again. */
static void fill_hole(bool raw)
{
    while (msync(at(TARGET), page, MS_ASYNC) == 0)
        scheduler_yield();
    const void *const mapped = raw ? raw_mmap(at(TARGET), page, ANONYMOUS)
                                   : mmap(at(TARGET), page, READ_WRITE, ANONYMOUS, -1, 0);
    CHECK(mapped == at(TARGET));
    count(&releases_ended);
    scheduler_stop();
    run_get();
}

SCRIPT(map_and_get)
{
    fill_hole(false);
}

SCRIPT(raw_map_and_get)
{
    fill_hole(true);
}

/* Long-held references to the target, each in a block that the cursor has left. */
enum { OLD = 3 };
static struct pindown_ref *old[OLD];
static bool with_old;

static struct pindown_ref *hold_pages(int first, int pages)
{
    struct pindown_ref *ref;
    CHECK_OK(pindown_get(device->cache, at(first), (size_t)pages * page, device->access, &ref));
    return ref;
}

static struct pindown_ref *hold_neighbour(void)
{
    return hold_pages(NEIGHBOUR, 1);
}

static void prepare_ring(enum block_change change)
{
    ring_reset(hold_neighbour);
    for (size_t i = 0; with_old && i < OLD; i++) {
        old[i] = hold_pages(TARGET, 1);
        ring_leave_block();
    }
    if (with_old)
        run_trim();
    ring_prepare(change);
}

static void get_and_change_block(void)
{
    const unsigned ended_before = ended_so_far();
    struct pindown_ref *const target = hold_pages(TARGET, 1), *const neighbour = hold_neighbour();
    scheduler_stop();
    verify(device, target, TARGET, 1, ended_before);
    pindown_put(neighbour);
    pindown_put(target);
}

#define CHANGING_BLOCK(name, change)                                                               \
    SCRIPT(before_##name)                                                                          \
    {                                                                                              \
        prepare_ring(change);                                                                      \
    }                                                                                              \
    const struct script name = {#name, get_and_change_block, &before_##name};

CHANGING_BLOCK(get_and_wrap, WRAP)
CHANGING_BLOCK(get_and_grow, GROW)
CHANGING_BLOCK(get_and_shrink, SHRINK)

SCRIPT(put_old)
{
    for (size_t i = 0; i < OLD; i++) {
        verify(device, old[i], TARGET, 1, 0);
        pindown_put(old[i]);
    }
}

void race_setup(enum pindown_monitor monitor)
{
    options.monitor = monitor;
    unlimited_device = pinned_open_with(&options);
    struct pindown_monitor_info info = {.size = sizeof info};
    CHECK_OK(pindown_describe(unlimited_device->cache, &info));
    if (info.monitor != monitor)
        test_skip("%s", info.why);
    struct pindown_options two_entries = options;
    two_entries.max_regions = 2;
    two_entry_device = pinned_open_with(&two_entries);

    page = (size_t)getpagesize();
    mapping = reserve_far_pages(PAGES * page);
    far_page = reserve_far_pages(3 * page) + page;
    file = memfd_create("race", 0);
    CHECK_EQ(ftruncate(file, PAGES * (off_t)page), 0);
    scheduler_start();
}

/*
 * The nodes of dead mappings stay in the index until a miss meets a new mapping, so this makes one.
 */
static void empty_the_index(void)
{
    CHECK(mmap(far_page, page, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0) == far_page);
    CHECK(pinned_use(device, far_page, page));
    run_trim();
    CHECK(!pd_index_has((struct pd_span){(uintptr_t)at(GUARD), (uintptr_t)at(PAGES)}));
}

static void reset_to(enum initial_state initial)
{
    device = initial == FULL ? two_entry_device : unlimited_device;
    const size_t len = (LAST_GUARD - NEIGHBOUR) * page;
    const bool shared = initial == SHARED_COLD || initial == SHARED_CACHED;
    CHECK(mmap(at(NEIGHBOUR), len, READ_WRITE, (shared ? MAP_SHARED : ANONYMOUS) | MAP_FIXED,
               shared ? file : -1, shared ? NEIGHBOUR * (off_t)page : 0) == at(NEIGHBOUR));
    const struct pindown_request whole = {sizeof whole, at(NEIGHBOUR), len, device->access, 0};
    releases_begun = releases_ended = 0;
    unmap_begun = false;
    scheduler_quiesce();
    if (initial == COLD)
        empty_the_index();
    if (initial == LARGE)
        pindown_put(hold_pages(NEIGHBOUR, LAST_GUARD - NEIGHBOUR));
    else if (initial == ARENA)
        CHECK_OK(pindown_arena_add(device->cache, &whole, &arena));
    else if (initial >= CACHED && initial != SHARED_COLD)
        CHECK(pinned_use(device, at(TARGET), page));
    if (initial == MONITORED || initial == FULL)
        CHECK(pinned_use(device, at(NEIGHBOUR), page));
    if (initial == HELD)
        CHECK_OK(pindown_get(device->cache, at(TARGET), page, device->access, &held));
}

/* Under a mutation the invariants are not checked, to show that the oracle alone catches it. */
static void check_invariants(void)
{
    scheduler_quiesce();
    if (!failure && !pd_testing.mutations)
        failure = pd_check_invariants();
}

/*
 * After the race, the target must be fresh, must hit, and must still be monitored. A trim must then
 * leave no registration.
 */
static void check_final_state(void)
{
    check_invariants();
    ring_finish();
    run_put_held();
    run_get();
    const uint64_t hits = pinned_stats(device).hits;
    run_get();
    if (!failure && pinned_stats(device).hits != hits + 1)
        failure = "an untouched page is not a hit";
    if (options.monitor == PINDOWN_MONITOR_MEMHOOKS)
        run_discard();
    else
        run_raw_discard();
    run_remove_arena();
    run_trim();
    const struct pindown_stats stats = pinned_stats(device);
    if (!failure && (stats.regions || stats.bytes_pinned || stats.pins != stats.unpins))
        failure = "a registration is left over";
}

unsigned race_explore(const struct race *race, unsigned preemptions, const char **violation)
{
    unsigned orders = 0;
    with_old = race->scripts[1] == &put_old;
    scheduler_rewind(preemptions);
    for (bool more = true; more && !failure; orders++) {
        reset_to(race->initial);
        more = scheduler_run(race->scripts);
        if (!failure)
            check_final_state();
    }
    if (failure)
        scheduler_print_order();
    *violation = failure;
    return orders;
}
