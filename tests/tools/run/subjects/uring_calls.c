/* SPDX-License-Identifier: MIT */
/* uring-calls SCENE: each of liburing's ways to register a buffer and to use one. */
#include "subject.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <sys/mman.h>
#include <unistd.h>

enum { OP_WRITEV_FIXED = 61 };

static struct io_uring ring;
static struct iovec buffers[2];
static char *buffer; /* buffers[1] */
static int zero;

static void open_ring(unsigned flags)
{
    if (io_uring_queue_init(4, &ring, flags) != 0)
        subject_skip("io_uring does not work here");
}

static void register_stale(void)
{
    REQUIRE(io_uring_register_buffers(&ring, buffers, 2) == 0);
    discard(buffer);
}

static void prepare_write(void)
{
    io_uring_prep_write_fixed(io_uring_get_sqe(&ring), zero, buffer, 8, 0, 1);
}

static int reap(void)
{
    struct io_uring_cqe *done;
    REQUIRE(io_uring_wait_cqe(&ring, &done) == 0);
    const int result = done->res;
    io_uring_cqe_seen(&ring, done);
    return result;
}

static void submit_write(void)
{
    prepare_write();
    REQUIRE(io_uring_submit(&ring) == 1 && reap() == 8);
}

static void discard_and_write(void)
{
    discard(buffer);
    AT("use", submit_write());
}

static void tags(void)
{
    REQUIRE(AT("registration", io_uring_register_buffers_tags(&ring, buffers, NULL, 2)) == 0);
    discard_and_write();
}

static void raw_register(void)
{
    REQUIRE(io_uring_register(ring.ring_fd, IORING_REGISTER_BUFFERS, buffers, 2) == 0);
    discard_and_write();
}

static void raw_update(void)
{
    const struct io_uring_rsrc_register table = {.nr = 2, .data = (uintptr_t)buffers};
    const struct io_uring_rsrc_update2 update = {1, .data = (uintptr_t)&buffers[1], .nr = 1};
    const unsigned fd = (unsigned)ring.ring_fd;
    REQUIRE(io_uring_register(fd, IORING_REGISTER_BUFFERS2, &table, sizeof table) == 0);
    discard(buffer);
    REQUIRE(io_uring_register(fd, IORING_REGISTER_BUFFERS_UPDATE, &update, sizeof update) == 1);
    submit_write();
    discard_and_write();
    REQUIRE(io_uring_register(fd, IORING_UNREGISTER_BUFFERS, NULL, 0) == 0);
}

static void read_fixed(void)
{
    register_stale();
    io_uring_prep_read_fixed(io_uring_get_sqe(&ring), zero, buffer, 8, 0, 1);
    REQUIRE(AT("use", io_uring_submit_and_wait(&ring, 1)) == 1);
}

static void with_timeout(void)
{
    struct io_uring_cqe *done;
    struct __kernel_timespec timeout = {60, 0};
    register_stale();
    prepare_write();
    REQUIRE(AT("use", io_uring_submit_and_wait_timeout(&ring, &done, 1, &timeout, NULL)) >= 0);
}

static void get_events(void)
{
    register_stale();
    prepare_write();
    REQUIRE(AT("use", io_uring_submit_and_get_events(&ring)) == 1);
}

/* The stale entry is the last of a batch that wraps around the queue. */
static void wide_entries(void)
{
    io_uring_queue_exit(&ring);
    open_ring(IORING_SETUP_SQE128);
    register_stale();
    for (int i = 1; i <= 6; i++) {
        io_uring_prep_nop(io_uring_get_sqe(&ring));
        if (i == 3)
            REQUIRE(io_uring_submit(&ring) == 3);
    }
    prepare_write();
    REQUIRE(AT("use", io_uring_submit(&ring)) == 4);
}

static void send_zero_copy(void)
{
    struct sockaddr_in self = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    const int udp = socket(AF_INET, SOCK_DGRAM, 0);
    REQUIRE(bind(udp, (struct sockaddr *)&self, sizeof self) == 0);
    REQUIRE(getsockname(udp, (struct sockaddr *)&self, &(socklen_t){sizeof self}) == 0);
    REQUIRE(connect(udp, (struct sockaddr *)&self, sizeof self) == 0);
    register_stale();
    io_uring_prep_send_zc(io_uring_get_sqe(&ring), udp, buffer, 8, 0, 0);
    io_uring_prep_send_zc_fixed(io_uring_get_sqe(&ring), udp, buffer, 8, 0, 0, 1);
    REQUIRE(AT("use", io_uring_submit(&ring)) >= 1);
}

static void prepare_vector(const struct iovec *parts, unsigned count)
{
    struct io_uring_sqe *const sqe = io_uring_get_sqe(&ring);
    io_uring_prep_rw(OP_WRITEV_FIXED, sqe, zero, parts, count, 0);
    sqe->buf_index = 1;
}

static void vector(void)
{
    const struct iovec parts[] = {{buffer, 8}, {buffer + page_bytes(), 8}};
    REQUIRE(io_uring_register_buffers(&ring, buffers, 2) == 0);
    madvise(buffer + page_bytes(), page_bytes(), MADV_DONTNEED);
    prepare_vector(parts, 2);
    REQUIRE(AT("use", io_uring_submit(&ring)) == 1);
    if (reap() != 16)
        subject_skip("the kernel has no IORING_OP_WRITEV_FIXED");
}

static void bad_input(void)
{
    const struct iovec *const nowhere = (const struct iovec *)8;
    REQUIRE(io_uring_register_buffers(&ring, nowhere, 2) == -EFAULT);
    REQUIRE(io_uring_register(ring.ring_fd, IORING_REGISTER_BUFFERS2, nowhere, 32) < 0);
    REQUIRE(io_uring_unregister_buffers(&ring) == -ENXIO);
    register_stale();
    io_uring_prep_write_fixed(io_uring_get_sqe(&ring), zero, buffer, 8, 0, 7);
    REQUIRE(io_uring_submit(&ring) == 1 && reap() == -EFAULT);
    io_uring_prep_write_fixed(io_uring_get_sqe(&ring), zero, buffer - 8, 16, 0, 1);
    REQUIRE(io_uring_submit(&ring) == 1 && reap() == -EFAULT);
    prepare_vector(nowhere, 2);
    REQUIRE(io_uring_submit(&ring) == 1 && reap() < 0);
}

/* 12 registrations of one buffer, 9 of them repeats; then two buffers that are left behind. */
static void costs(void)
{
    for (int i = 0; i < 12; i++) {
        if (i == 5 || i == 8)
            discard(buffer);
        REQUIRE(io_uring_register_buffers(&ring, &buffers[1], 1) == 0);
        REQUIRE(io_uring_unregister_buffers(&ring) == 0);
    }
    discard(buffer);
    REQUIRE(AT("registration", io_uring_register_buffers(&ring, buffers, 2)) == 0);
    submit_write();
}

int main(int argc, char **argv)
{
    static const struct scene scenes[] = {
        {"tags", tags},
        {"raw-register", raw_register},
        {"raw-update", raw_update},
        {"read-fixed", read_fixed},
        {"with-timeout", with_timeout},
        {"get-events", get_events},
        {"wide-entries", wide_entries},
        {"send-zero-copy", send_zero_copy},
        {"vector", vector},
        {"bad-input", bad_input},
        {"costs", costs},
        {NULL, NULL},
    };
    open_ring(0);
    zero = open("/dev/zero", O_RDWR);
    buffers[0] = (struct iovec){map_buffer(NULL), buffer_bytes()};
    buffers[1] = (struct iovec){buffer = map_buffer(NULL), buffer_bytes()};
    subject_play(scenes, argv[argc - 1]);
    return 0;
}
