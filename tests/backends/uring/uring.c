/* SPDX-License-Identifier: MIT */
/* Tests the io_uring backend: its table of fixed buffers, threads, fork and the lock limit. */
#include "support/harness.h"

#include <pindown/uring.h>

#include <errno.h>
#include <liburing.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE ((size_t)sysconf(_SC_PAGESIZE))

static struct io_uring ring;
static struct pindown_cache *cache;

static void open_ring(unsigned flags)
{
    const int error = io_uring_queue_init(4, &ring, flags);
    if (error)
        test_skip("io_uring_setup: %s", strerror(-error));
}

/* The monitor is "manual", so that these tests run wherever io_uring works. */
static int try_open(uint32_t first_slot, uint32_t slots, uint64_t flags)
{
    const struct pindown_uring_options table = {sizeof table, first_slot, slots, flags};
    const struct pindown_options options = {.size = sizeof options,
                                            .monitor = PINDOWN_MONITOR_MANUAL};
    const int error = pindown_uring_open(&ring, &table, &options, &cache);
    if (error == -EOPNOTSUPP)
        test_skip("%s", pindown_last_error());
    return error;
}

static char *map(size_t len, int protection)
{
    char *const addr = mmap(NULL, len, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(addr != MAP_FAILED);
    return addr;
}

static char *map_page(void)
{
    return map(PAGE, PROT_READ | PROT_WRITE);
}

/* Reads a word into the buffer through a slot. Returns 0 if it arrived, or the kernel's error. */
static int fill_through(int slot, char *buffer)
{
    int ends[2];
    CHECK(pipe(ends) == 0 && write(ends[1], "word", 5) == 5);
    memset(buffer, 0, 5);
    io_uring_prep_read_fixed(io_uring_get_sqe(&ring), ends[0], buffer, 5, 0, slot);
    struct io_uring_cqe *cqe;
    CHECK(io_uring_submit(&ring) == 1 && io_uring_wait_cqe(&ring, &cqe) == 0);
    const int result = cqe->res;
    io_uring_cqe_seen(&ring, cqe);
    close(ends[0]);
    close(ends[1]);
    return result < 0 ? result : strcmp(buffer, "word");
}

static struct pindown_ref *hold(char *buffer, size_t len)
{
    struct pindown_ref *ref;
    CHECK_OK(pindown_get(cache, buffer, len, PINDOWN_LOCAL_WRITE, &ref));
    return ref;
}

/* Returns the slot. */
static int use(char *buffer, size_t len)
{
    struct pindown_ref *const ref = hold(buffer, len);
    const int slot = pindown_uring_buf_index(ref);
    CHECK_EQ(fill_through(slot, buffer + len - 5), 0);
    pindown_put(ref);
    return slot;
}

static struct pindown_stats stats(void)
{
    struct pindown_stats now = {.size = sizeof now};
    CHECK_OK(pindown_stats(cache, &now));
    return now;
}

TEST(the_default_is_the_largest_table_and_close_removes_it)
{
    open_ring(0);
    for (unsigned round = 0; round < 2; round++) {
        CHECK_OK(try_open(0, 0, 0));
        CHECK_EQ(stats().max_regions, PINDOWN_URING_MAX_SLOTS);
        use(map_page(), PAGE);
        CHECK_OK(pindown_close(cache));
    }
    CHECK_EQ(io_uring_unregister_buffers(&ring), -ENXIO);
}

TEST(a_buffer_cached_for_sending_is_a_hit_for_receiving)
{
    open_ring(0);
    CHECK_OK(try_open(0, 0, 0));
    char *const buffer = map_page();
    struct pindown_ref *ref;
    CHECK_OK(pindown_get(cache, buffer, PAGE, 0, &ref));
    CHECK_EQ(use(buffer + 100, 100), pindown_uring_buf_index(ref));
    CHECK_EQ(stats().hits, 1);
}

TEST(an_unpinned_slot_is_empty)
{
    open_ring(0);
    CHECK_OK(try_open(0, 0, 0));
    char *const buffer = map_page();
    const int slot = use(buffer, PAGE);
    CHECK_OK(pindown_trim(cache));
    CHECK_EQ(fill_through(slot, buffer), -EFAULT);
}

TEST(a_lent_part_of_a_table_is_all_that_the_cache_touches)
{
    open_ring(0);
    char *const own = map_page();
    const struct iovec buffers[6] = {[1] = {own, PAGE}, [5] = {own, PAGE}};
    CHECK_EQ(io_uring_register_buffers(&ring, buffers, 6), 0);
    CHECK_OK(try_open(2, 3, PINDOWN_URING_EXISTING_TABLE));
    for (unsigned i = 0; i < 20; i++) {
        const int slot = use(map_page(), PAGE);
        CHECK(slot >= 2 && slot <= 4);
    }
    struct pindown_ref *refs[4];
    for (size_t i = 0; i < 3; i++)
        refs[i] = hold(map_page(), PAGE);
    CHECK_EQ(pindown_get(cache, map_page(), PAGE, 0, &refs[3]), -ENOSPC);
    for (size_t i = 0; i < 3; i++)
        pindown_put(refs[i]);
    CHECK_OK(pindown_close(cache));
    CHECK(fill_through(1, own) == 0 && fill_through(5, own) == 0);
}

TEST(slots_below_the_first_are_left_for_the_program)
{
    open_ring(0);
    CHECK_OK(try_open(2, 1, 0));
    char *const own = map_page();
    CHECK_EQ(io_uring_register_buffers_update_tag(&ring, 1, &(struct iovec){own, PAGE}, NULL, 1),
             1);
    CHECK_EQ(use(map_page(), PAGE), 2);
    CHECK_EQ(fill_through(1, own), 0);
}

TEST(a_bad_open_says_why_and_leaves_the_ring_as_it_was)
{
    open_ring(0);
    CHECK_EQ(pindown_uring_open(NULL, NULL, NULL, &cache), -EINVAL);
    CHECK_EQ(pindown_uring_open(&ring, NULL, NULL, NULL), -EINVAL);
    CHECK_EQ(pindown_uring_open(&ring, &(struct pindown_uring_options){0}, NULL, &cache), -EINVAL);
    CHECK_EQ(try_open(0, 0, 2), -E2BIG);
    CHECK_EQ(try_open(PINDOWN_URING_MAX_SLOTS, 0, 0), -EINVAL);
    CHECK_EQ(try_open(1, PINDOWN_URING_MAX_SLOTS, 0), -EINVAL);
    CHECK_EQ(try_open(2, UINT32_MAX, 0), -EINVAL);
    CHECK_EQ(try_open(0, 4, PINDOWN_URING_EXISTING_TABLE), -ENXIO);
    setenv("PINDOWN_MAX_BYTES", "lots", 1);
    CHECK_EQ(try_open(0, 4, 0), -EINVAL);
    CHECK(strstr(pindown_last_error(), "PINDOWN_MAX_BYTES"));
    unsetenv("PINDOWN_MAX_BYTES");

    CHECK_EQ(io_uring_register_buffers_sparse(&ring, 4), 0);
    CHECK_EQ(try_open(0, 4, 0), -EBUSY);
    CHECK(strstr(pindown_last_error(), "PINDOWN_URING_EXISTING_TABLE"));
    CHECK_EQ(try_open(2, 3, PINDOWN_URING_EXISTING_TABLE), -EINVAL);
    CHECK(strstr(pindown_last_error(), "slot 4") && !cache);
    CHECK_EQ(io_uring_unregister_buffers(&ring), 0);
}

TEST(memory_that_the_kernel_cannot_pin_is_refused_and_costs_no_slot)
{
    open_ring(0);
    CHECK_OK(try_open(0, 1, 0));
    struct pindown_ref *ref;
    CHECK_EQ(pindown_get(cache, map(PAGE, PROT_READ), PAGE, 0, &ref), -EFAULT);
    CHECK(strstr(pindown_last_error(), "read-only"));
    const size_t too_long = ((size_t)1 << 30) + 1;
    CHECK_EQ(pindown_get(cache, map(too_long, PROT_NONE), too_long, 0, &ref), -EMSGSIZE);
    use(map_page(), PAGE);
}

static char *shared_buffer;
static struct pindown_ref *shared_ref;

static void on_another_thread(void *(*run)(void *))
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, run, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

static void *hit_miss_and_put(void *arg)
{
    pindown_put(hold(shared_buffer, PAGE));
    struct pindown_ref *ref;
    CHECK_EQ(pindown_get(cache, map_page(), PAGE, 0, &ref), -EEXIST);
    CHECK(strstr(pindown_last_error(), "single-issuer"));
    pindown_put(shared_ref);
    return arg;
}

TEST(on_a_single_issuer_ring_other_threads_hit_and_put_and_the_submitter_unpins)
{
    open_ring(IORING_SETUP_SINGLE_ISSUER);
    CHECK_OK(try_open(0, 3, 0));
    use(shared_buffer = map_page(), PAGE);
    char *const freed = map_page();
    shared_ref = hold(freed, PAGE);
    CHECK_OK(pindown_invalidate(cache, freed, PAGE));
    on_another_thread(hit_miss_and_put);
    CHECK_EQ(stats().regions, 2);
    for (size_t i = 0; i < 3; i++)
        hold(map_page(), PAGE);
}

static void *miss(void *arg)
{
    shared_ref = hold(shared_buffer, PAGE);
    return arg;
}

TEST(any_thread_can_miss_on_an_ordinary_ring_with_a_registered_descriptor)
{
    open_ring(0);
    CHECK_EQ(io_uring_register_ring_fd(&ring), 1);
    CHECK_OK(try_open(0, 0, 0));
    shared_buffer = map_page();
    on_another_thread(miss);
    CHECK_EQ(fill_through(pindown_uring_buf_index(shared_ref), shared_buffer), 0);
}

TEST(a_child_leaves_the_parents_table_alone)
{
    open_ring(0);
    CHECK_OK(try_open(0, 0, 0));
    char *const buffer = map_page();
    const int slot = use(buffer, PAGE);
    const pid_t child = fork();
    if (child == 0) {
        struct pindown_ref *ref;
        CHECK_EQ(pindown_get(cache, buffer, PAGE, 0, &ref), -ECHILD);
        CHECK_OK(pindown_close(cache));
        _exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    CHECK_EQ(fill_through(slot, buffer), 0);
}

TEST(buffers_worth_more_than_the_lock_limit_pass_through_it)
{
    enum { LIMIT = 2 << 20, LEN = LIMIT / 8 };
    /* The limit counts all of a user's processes, so this takes a user of its own. */
    if (geteuid() != 0 || setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){LIMIT, LIMIT}) != 0 ||
        setuid((uid_t)(50000 + getpid() % 10000)) != 0)
        test_skip("only root can become a user with no other pins");
    open_ring(0);
    CHECK_OK(try_open(0, 0, 0));
    for (unsigned i = 0; i < 20; i++)
        use(map(LEN, PROT_READ | PROT_WRITE), LEN);
    CHECK_OP(stats().bytes_pinned, >=, LEN);

    struct pindown_ref *ref;
    const int error =
        pindown_get(cache, map(2 * LIMIT, PROT_READ | PROT_WRITE), 2 * LIMIT, 0, &ref);
    CHECK(error == -ENOMEM || error == -EMSGSIZE);
    CHECK(strstr(pindown_last_error(), "ulimit -l"));
}
