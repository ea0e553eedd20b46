/* SPDX-License-Identifier: MIT */
/* One timed pass over a workload, with its buffers pinned by one of the four methods. */
#include "io.h"
#include "workload.h"

#include <pindown/uring.h>

#include <err.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { MAX_FOOTPRINT = 128 << 20, BYTES_PER_PASS = 128 << 20, MAX_TRANSFERS = 1024 };

struct pass {
    struct io_workload *work;
    enum io_method method;
    struct pindown_cache *cache;
    bool frees;
};

struct transfer {
    size_t buffer;
    struct pindown_ref *ref;
    uint64_t stamp;
};

static void check_uring(int result, const char *what)
{
    if (result < 0)
        errx(EXIT_FAILURE, "%s: %s", what, strerror(-result));
}

static void check_pindown(int result)
{
    if (result != 0)
        errx(EXIT_FAILURE, "%s", pindown_last_error());
}

/* The pages are written, so that no method gains by sending the zero page. */
static struct iovec new_buffer(size_t len)
{
    char *const bytes = workload_map(len);
    for (size_t offset = 0; offset < len; offset += IO_BLOCK)
        bytes[offset] = 1;
    return (struct iovec){bytes, len};
}

static size_t clamp(size_t value, size_t min, size_t max)
{
    return value < min ? min : value > max ? max : value;
}

/* Twice the buffers must fit, since pindown keeps its entries under half of the lock limit. */
static const char *try_pinning(const struct io_workload *work)
{
    struct iovec twice[2 * IO_MAX_BUFFERS];
    for (size_t i = 0; i < 2 * work->buffer_count; i++)
        twice[i] = work->buffers[i / 2];
    const int error = io_uring_register_buffers(work->ring, twice, 2 * work->buffer_count);
    if (error == -ENOMEM)
        return "the buffers pass half of the lock limit; raise 'ulimit -l' to 300 MiB";
    check_uring(error, "registering the buffers");
    check_uring(io_uring_unregister_buffers(work->ring), "unregistering the buffers");
    return NULL;
}

const char *io_workload_begin(struct io_workload *work)
{
    const size_t len = work->target->len;
    work->buffer_count = clamp(MAX_FOOTPRINT / len, 1, IO_MAX_BUFFERS);
    for (size_t i = 0; i < work->buffer_count; i++)
        work->buffers[i] = new_buffer(len);
    work->transfers = clamp(BYTES_PER_PASS / len, IO_FREE_PERIOD, MAX_TRANSFERS);
    work->trace = workload_calloc(work->transfers, sizeof *work->trace);
    struct zipf zipf;
    zipf_init(&zipf, work->buffer_count, 1, 1);
    for (size_t i = 0; i < work->transfers; i++)
        work->trace[i] = zipf_next(&zipf);
    zipf_free(&zipf);
    return try_pinning(work);
}

void io_workload_end(const struct io_workload *work)
{
    for (size_t i = 0; i < work->buffer_count; i++)
        munmap(work->buffers[i].iov_base, work->buffers[i].iov_len);
    free(work->trace);
}

static void set_slot(const struct pass *pass, size_t slot, const struct iovec *buffer)
{
    check_uring(io_uring_register_buffers_update_tag(pass->work->ring, slot, buffer, NULL, 1),
                "changing a fixed buffer");
}

static int acquire(const struct pass *pass, struct transfer *transfer)
{
    const struct iovec *const buffer = &pass->work->buffers[transfer->buffer];
    if (pass->method == IO_PINDOWN) {
        check_pindown(pindown_get(pass->cache, buffer->iov_base, buffer->iov_len,
                                  PINDOWN_LOCAL_WRITE, &transfer->ref));
        return pindown_uring_buf_index(transfer->ref);
    }
    if (pass->method == IO_EACH_TIME)
        set_slot(pass, transfer->buffer, buffer);
    return pass->method == IO_PLAIN ? IO_NOT_FIXED : (int)transfer->buffer;
}

static void release(const struct pass *pass, const struct transfer *transfer)
{
    if (pass->method == IO_PINDOWN)
        pindown_put(transfer->ref);
    else if (pass->method == IO_EACH_TIME)
        set_slot(pass, transfer->buffer, &(const struct iovec){0});
}

/* A zero-copy send completes twice: once sent, and again when the kernel is done with the pages. */
static void complete(const struct io_workload *work, unsigned pending)
{
    check_uring(io_uring_submit_and_wait(work->ring, pending), "submitting");
    while (pending) {
        struct io_uring_cqe *cqe;
        check_uring(io_uring_wait_cqe(work->ring, &cqe), "waiting");
        if (!(cqe->flags & IORING_CQE_F_NOTIF)) {
            check_uring(cqe->res, work->job->name);
            if ((size_t)cqe->res != work->target->len)
                errx(EXIT_FAILURE, "%s: only %d bytes moved", work->job->name, cqe->res);
        }
        pending -= !(cqe->flags & IORING_CQE_F_MORE);
        io_uring_cqe_seen(work->ring, cqe);
    }
}

/* A batch ends before a buffer would be in flight twice. */
static size_t batch_length(const struct io_workload *work, size_t first)
{
    uint64_t busy = 0;
    size_t count = 0;
    while (count < IO_DEPTH && first + count < work->transfers &&
           !(busy >> work->trace[first + count] & 1))
        busy |= UINT64_C(1) << work->trace[first + count++];
    return count;
}

static void run_batch(const struct pass *pass, size_t first, size_t count)
{
    struct io_workload *const work = pass->work;
    struct transfer transfers[IO_DEPTH];
    for (size_t i = 0; i < count; i++) {
        transfers[i] = (struct transfer){.buffer = work->trace[first + i]};
        char *const bytes = work->buffers[transfers[i].buffer].iov_base;
        struct io_uring_sqe *const sqe = io_uring_get_sqe(work->ring);
        if (!sqe)
            errx(EXIT_FAILURE, "the ring is full");
        transfers[i].stamp =
            work->job->prepare(work->target, sqe, bytes, acquire(pass, &transfers[i]));
        if (work->job->in_order && i + 1 < count)
            sqe->flags |= IOSQE_IO_LINK;
    }
    complete(work, (unsigned)count);
    for (size_t i = 0; i < count; i++) {
        struct iovec *const buffer = &work->buffers[transfers[i].buffer];
        if (work->job->check)
            work->job->check(work->target, buffer->iov_base, transfers[i].stamp);
        release(pass, &transfers[i]);
        if (pass->frees && (first + i) % IO_FREE_PERIOD == 0) {
            munmap(buffer->iov_base, buffer->iov_len);
            *buffer = new_buffer(buffer->iov_len);
        }
    }
}

/*
 * The cache starts warm, as the pool does. It is closed after each pass, so that the buffers are
 * not monitored while the other methods run.
 */
static void begin_pass(struct pass *pass)
{
    const struct io_workload *const work = pass->work;
    const unsigned count = (unsigned)work->buffer_count;
    if (pass->method == IO_POOL) {
        check_uring(io_uring_register_buffers(work->ring, work->buffers, count), "registering");
    } else if (pass->method == IO_EACH_TIME) {
        check_uring(io_uring_register_buffers_sparse(work->ring, count), "registering");
    } else if (pass->method == IO_PINDOWN) {
        check_pindown(pindown_uring_open(work->ring, NULL, NULL, &pass->cache));
        for (struct transfer transfer = {0}; transfer.buffer < count; transfer.buffer++) {
            acquire(pass, &transfer);
            release(pass, &transfer);
        }
    }
}

static void end_pass(const struct pass *pass)
{
    if (pass->method == IO_PINDOWN)
        check_pindown(pindown_close(pass->cache));
    else if (pass->method != IO_PLAIN)
        check_uring(io_uring_unregister_buffers(pass->work->ring), "unregistering");
}

static double read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

/* The process's clock includes the kernel's io_uring workers and pindown's event thread. */
static struct io_cost read_meters(const struct pass *pass)
{
    struct pindown_stats stats = {.size = sizeof stats};
    if (pass->cache)
        check_pindown(pindown_stats(pass->cache, &stats));
    return (struct io_cost){read_clock(CLOCK_PROCESS_CPUTIME_ID), read_clock(CLOCK_MONOTONIC),
                            (double)stats.pins};
}

struct io_cost io_workload_run(struct io_workload *work, enum io_method method)
{
    struct pass pass = {.work = work, .method = method};
    begin_pass(&pass);
    /* Untimed, since each method's set-up leaves the CPU's caches cold to a different degree. */
    run_batch(&pass, 0, batch_length(work, 0));
    /* A pool takes a freed buffer back and hands it out again, which costs next to nothing. */
    pass.frees = work->frees && method != IO_POOL;
    const struct io_cost start = read_meters(&pass);
    for (size_t first = 0, count; first < work->transfers; first += count) {
        count = batch_length(work, first);
        run_batch(&pass, first, count);
    }
    const struct io_cost end = read_meters(&pass);
    end_pass(&pass);
    const double transfers = (double)work->transfers;
    return (struct io_cost){(end.cpu_ns - start.cpu_ns) / transfers,
                            (end.wall_ns - start.wall_ns) / transfers,
                            (end.pins - start.pins) / transfers};
}
