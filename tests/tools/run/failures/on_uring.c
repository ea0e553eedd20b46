/* SPDX-License-Identifier: MIT */
/* The device of failing.h on io_uring, and the failures that only io_uring has. */
#include "failing.h"

#include <liburing.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SLOTS = 16, MOST_SLOTS = 1 << 14 };

static struct io_uring ring;

static void open_ring(unsigned flags)
{
    if (io_uring_queue_init(1, &ring, flags) != 0)
        subject_skip("this kind of io_uring is not available here");
}

void device_open(void)
{
    open_ring(0);
    REQUIRE(io_uring_register_buffers_sparse(&ring, SLOTS) == 0);
}

int device_pin(void *addr, size_t len)
{
    static unsigned slot;
    errno = EDOM;
    const int result =
        io_uring_register_buffers_update_tag(&ring, slot, &(struct iovec){addr, len}, NULL, 1);
    REQUIRE(errno == EDOM || errno == -result);
    slot += result == 1;
    return result == 1 ? 0 : -result;
}

static struct iovec pages(size_t count, int protection)
{
    return (struct iovec){map_pages(count, protection), count * page_bytes()};
}

static struct iovec good(size_t count)
{
    return pages(count, PROT_READ | PROT_WRITE);
}

/* The later of the two bad buffers has the lower address, and so is met first in the mappings. */
static void third_of_four(void)
{
    open_ring(0);
    char *const bad = map_pages(2, PROT_READ);
    REQUIRE(mprotect(bad, page_bytes(), PROT_NONE) == 0);
    const struct iovec buffers[] = {good(1), good(1), {bad + page_bytes(), 1}, {bad, 1}};
    FAILS(-EFAULT, io_uring_register_buffers(&ring, buffers, 4));
}

static void update_stops(void)
{
    device_open();
    const struct iovec buffers[] = {good(1), pages(1, PROT_READ), good(1)};
    FAILS(1, io_uring_register_buffers_update_tag(&ring, 4, buffers, NULL, 3));
}

static void by_system_call(void)
{
    open_ring(0);
    const struct iovec buffers[] = {good(1), {NULL, 1}};
    const struct io_uring_rsrc_register table = {.nr = 2, .data = (uintptr_t)buffers};
    const unsigned fd = (unsigned)ring.ring_fd;
    REQUIRE(AT(scene_name, io_uring_register(fd, IORING_REGISTER_BUFFERS2, &table, sizeof table)));
}

static void second_does_not_fit(void)
{
    become_limited_user();
    open_ring(0);
    const struct iovec buffers[] = {good(200), good(100), good(1)};
    FAILS(-ENOMEM, io_uring_register_buffers(&ring, buffers, 3));
}

static void hold(bool visible, int ready, int done)
{
    REQUIRE(prctl(PR_SET_NAME, "hog\033[2J") == 0 && prctl(PR_SET_DUMPABLE, visible) == 0);
    device_open();
    const struct iovec buffer = good(200);
    REQUIRE(device_pin(buffer.iov_base, buffer.iov_len) == 0);
    dprintf(STDOUT_FILENO, "holder pid %d !\n", getpid());
    REQUIRE(write(ready, "", 1) == 1 && read(done, &(char){0}, 1) == 0);
    _exit(0);
}

static void share_limit(bool visible)
{
    become_limited_user();
    int ready[2], done[2];
    REQUIRE(pipe(ready) == 0 && pipe(done) == 0);
    const pid_t holder = fork();
    if (holder == 0) {
        close(done[1]);
        hold(visible, ready[1], done[0]);
    }
    close(ready[1]);
    REQUIRE(holder > 0 && read(ready[0], &(char){0}, 1) == 1);
    device_open();
    const struct iovec buffer = good(100);
    FAILS(ENOMEM, device_pin(buffer.iov_base, buffer.iov_len));
    close(done[1]);
    REQUIRE(waitpid(holder, NULL, 0) == holder);
}

static void other_process(void)
{
    share_limit(true);
}

static void hidden_process(void)
{
    share_limit(false);
}

/* The size is too large for every kernel, but they differ in the errno. */
static void too_large(void)
{
    device_open();
    const struct iovec buffer = good(((size_t)1 << 40) / page_bytes() + 1);
    REQUIRE(AT(scene_name, device_pin(buffer.iov_base, buffer.iov_len)));
}

static void empty(void)
{
    device_open();
    FAILS(EFAULT, device_pin(map_buffer(NULL), 0));
}

static void too_many(void)
{
    open_ring(0);
    FAILS(-EINVAL, io_uring_register_buffers_sparse(&ring, MOST_SLOTS + 1));
}

static void bad_array(void)
{
    open_ring(0);
    FAILS(-EFAULT, io_uring_register_buffers(&ring, pages(1, PROT_NONE).iov_base, 2));
}

/* The errno is that of a bad buffer, but the buffer is good. */
static void bad_tags(void)
{
    open_ring(0);
    const struct iovec buffer = good(1);
    FAILS(-EFAULT, io_uring_register_buffers_tags(&ring, &buffer, pages(1, PROT_NONE).iov_base, 1));
}

static void second_table(void)
{
    device_open();
    FAILS(-EBUSY, io_uring_register_buffers_sparse(&ring, 1));
}

static void no_table(void)
{
    open_ring(0);
    FAILS(ENXIO, device_pin(map_buffer(NULL), 1));
}

static void past_table(void)
{
    device_open();
    const struct iovec buffer = good(1);
    FAILS(-EINVAL, io_uring_register_buffers_update_tag(&ring, SLOTS, &buffer, NULL, 1));
}

static void *register_table(void *unused)
{
    FAILS(-EEXIST, io_uring_register_buffers_sparse(&ring, 1));
    return unused;
}

static void wrong_thread(void)
{
    open_ring(IORING_SETUP_SINGLE_ISSUER);
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, register_table, NULL) == 0);
    REQUIRE(pthread_join(thread, NULL) == 0);
}

const struct scene device_scenes[] = {
    {"third-of-four", third_of_four},
    {"update-stops", update_stops},
    {"by-system-call", by_system_call},
    {"second-does-not-fit", second_does_not_fit},
    {"other-process", other_process},
    {"hidden-process", hidden_process},
    {"too-large", too_large},
    {"empty", empty},
    {"too-many", too_many},
    {"bad-array", bad_array},
    {"bad-tags", bad_tags},
    {"second-table", second_table},
    {"no-table", no_table},
    {"past-table", past_table},
    {"wrong-thread", wrong_thread},
    {NULL, NULL},
};
