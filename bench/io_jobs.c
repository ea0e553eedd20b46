/* SPDX-License-Identifier: MIT */
/* The O_DIRECT reader and the zero-copy sender. */
#include "io.h"
#include "workload.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

/* Three of the largest transfers, so that a buffer seldom gets the same bytes twice running. */
enum { FILE_LEN = 3 * IO_MAX_LEN };

static uint64_t load(const char *at)
{
    uint64_t value;
    memcpy(&value, at, sizeof value);
    return value;
}

static void store(char *at, uint64_t value)
{
    memcpy(at, &value, sizeof value);
}

/* Each block starts with its own offset plus one. */
static void fill_file(int fd)
{
    char *const bytes = workload_map(FILE_LEN);
    for (size_t offset = 0; offset < FILE_LEN; offset += IO_BLOCK)
        store(bytes + offset, offset + 1);
    if (write(fd, bytes, FILE_LEN) != FILE_LEN || fdatasync(fd) != 0)
        err(EXIT_FAILURE, "writing the file to be read");
    munmap(bytes, FILE_LEN);
}

static const char *reader_open(struct io_target *target)
{
    struct statfs system;
    if (statfs(target->folder, &system) != 0)
        err(EXIT_FAILURE, "%s", target->folder);
    if (system.f_type == TMPFS_MAGIC)
        return "tmpfs has no direct I/O; name a folder on a disk with --dir";
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/bench-io-XXXXXX", target->folder);
    target->fd = mkostemp(path, O_CLOEXEC);
    if (target->fd < 0)
        err(EXIT_FAILURE, "making a file in %s", target->folder);
    unlink(path);
    if (fcntl(target->fd, F_SETFL, O_DIRECT) != 0) {
        close(target->fd);
        return "this file system has no direct I/O; name another folder with --dir";
    }
    fill_file(target->fd);
    return NULL;
}

static uint64_t reader_prepare(struct io_target *target, struct io_uring_sqe *sqe, char *buffer,
                               int slot)
{
    const uint64_t offset = target->issued++ * target->len % FILE_LEN;
    store(buffer, 0);
    store(buffer + target->len - IO_BLOCK, 0);
    if (slot == IO_NOT_FIXED)
        io_uring_prep_read(sqe, target->fd, buffer, (unsigned)target->len, offset);
    else
        io_uring_prep_read_fixed(sqe, target->fd, buffer, (unsigned)target->len, offset, slot);
    return offset + 1;
}

static void reader_check(const struct io_target *target, const char *buffer, uint64_t stamp)
{
    const size_t last = target->len - IO_BLOCK;
    if (load(buffer) != stamp || load(buffer + last) != stamp + last)
        errx(EXIT_FAILURE, "a read did not reach its buffer");
}

static void reader_close(struct io_target *target)
{
    close(target->fd);
}

const struct io_job io_reader = {
    "O_DIRECT read", reader_open, reader_prepare, reader_check, reader_close, false,
};

/* A process of its own, so that its CPU time is not counted. It looks only at the stamps. */
static _Noreturn void receive(int fd, size_t len)
{
    const size_t middle = len - 2 * sizeof(uint64_t);
    for (uint64_t expected = 1;; expected++) {
        uint64_t first = 0, last = 0;
        if (recv(fd, &first, sizeof first, MSG_WAITALL) == 0)
            _exit(EXIT_SUCCESS);
        if (recv(fd, NULL, middle, MSG_WAITALL | MSG_TRUNC) != (ssize_t)middle ||
            recv(fd, &last, sizeof last, MSG_WAITALL) != sizeof last || first != expected ||
            last != expected) {
            warnx("a send delivered the wrong bytes");
            _exit(EXIT_FAILURE);
        }
        /* The sender gets its buffer back at the acknowledgement, which must not be delayed. */
        setsockopt(fd, IPPROTO_TCP, TCP_QUICKACK, &(int){1}, sizeof(int));
    }
}

static void connect_pair(int *sender, int *receiver)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t len = sizeof address;
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    *sender = socket(AF_INET, SOCK_STREAM, 0);
    if (listener < 0 || *sender < 0 || bind(listener, (struct sockaddr *)&address, len) != 0 ||
        listen(listener, 1) != 0 || getsockname(listener, (struct sockaddr *)&address, &len) != 0 ||
        connect(*sender, (struct sockaddr *)&address, len) != 0 ||
        (*receiver = accept(listener, NULL, NULL)) < 0 ||
        setsockopt(*sender, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) != 0)
        err(EXIT_FAILURE, "connecting over loopback");
    close(listener);
}

/* Where the scheduler puts the two ends changes the cost by more than the methods differ. */
static void keep_apart(pid_t receiver)
{
    static cpu_set_t allowed;
    if (CPU_COUNT(&allowed) == 0 && sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return;
    const pid_t ends[] = {0, receiver};
    for (size_t cpu = 0, placed = 0; cpu < CPU_SETSIZE && placed < 2; cpu++) {
        if (!CPU_ISSET(cpu, &allowed))
            continue;
        cpu_set_t one;
        CPU_ZERO(&one);
        CPU_SET(cpu, &one);
        sched_setaffinity(ends[placed++], sizeof one, &one);
    }
}

static const char *sender_open(struct io_target *target)
{
    struct io_uring_probe *const probe = io_uring_get_probe();
    const bool supported = probe && io_uring_opcode_supported(probe, IORING_OP_SEND_ZC);
    io_uring_free_probe(probe);
    if (!supported)
        return "zero-copy sends need Linux 6.0";
    int far_end;
    connect_pair(&target->fd, &far_end);
    target->receiver = fork();
    if (target->receiver < 0)
        err(EXIT_FAILURE, "fork");
    if (target->receiver == 0) {
        close(target->fd);
        receive(far_end, target->len);
    }
    close(far_end);
    keep_apart(target->receiver);
    return NULL;
}

static uint64_t sender_prepare(struct io_target *target, struct io_uring_sqe *sqe, char *buffer,
                               int slot)
{
    const uint64_t stamp = ++target->issued;
    store(buffer, stamp);
    store(buffer + target->len - sizeof stamp, stamp);
    io_uring_prep_send_zc(sqe, target->fd, buffer, target->len, MSG_WAITALL | MSG_NOSIGNAL,
                          slot == IO_NOT_FIXED ? 0 : IORING_RECVSEND_FIXED_BUF);
    if (slot != IO_NOT_FIXED)
        sqe->buf_index = (uint16_t)slot;
    return stamp;
}

static void sender_close(struct io_target *target)
{
    int status;
    shutdown(target->fd, SHUT_WR);
    if (waitpid(target->receiver, &status, 0) < 0 || status != 0)
        errx(EXIT_FAILURE, "the receiver failed");
    close(target->fd);
}

const struct io_job io_sender = {
    "zero-copy send", sender_open, sender_prepare, NULL, sender_close, true,
};
