/* SPDX-License-Identifier: MIT */
/* The end-to-end benchmark: each job (what is done with a buffer) by each method of pinning it. */
#ifndef BENCH_IO_H
#define BENCH_IO_H

#include <liburing.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

enum {
    IO_BLOCK = 4096,
    IO_MAX_LEN = 16 << 20,
    IO_MAX_BUFFERS = 64,
    IO_DEPTH = 8,
    IO_FREE_PERIOD = 16,
    IO_NOT_FIXED = -1,
};

struct io_target {
    const char *folder; /* for the reader's file */
    size_t len;         /* of each transfer */
    int fd;
    pid_t receiver;
    uint64_t issued;
};

/* Every transfer carries a stamp at each end, so that a stale registration fails the run. */
struct io_job {
    const char *name;
    /* NULL, or why the job cannot be done here. */
    const char *(*open)(struct io_target *target);
    /* Returns the stamp that check is given. */
    uint64_t (*prepare)(struct io_target *target, struct io_uring_sqe *sqe, char *buffer, int slot);
    void (*check)(const struct io_target *target, const char *buffer, uint64_t stamp);
    void (*close)(struct io_target *target);
    bool in_order;
};

extern const struct io_job io_reader, io_sender;

enum io_method { IO_PLAIN, IO_EACH_TIME, IO_PINDOWN, IO_POOL, IO_METHODS };

/* All methods use the same buffers, since the cost of a transfer depends on where its pages lie. */
struct io_workload {
    struct io_uring *ring;
    const struct io_job *job;
    struct io_target *target;
    struct iovec buffers[IO_MAX_BUFFERS];
    size_t buffer_count;
    size_t *trace; /* the buffer of each transfer */
    size_t transfers;
    bool frees;
};

/* For one transfer, on average. */
struct io_cost {
    double cpu_ns, wall_ns, pins;
};

/* NULL, or why the buffers cannot be pinned here. Either method, io_workload_end() follows. */
const char *io_workload_begin(struct io_workload *work);
struct io_cost io_workload_run(struct io_workload *work, enum io_method method);
void io_workload_end(const struct io_workload *work);

#endif
