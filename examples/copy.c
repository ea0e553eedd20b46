/* SPDX-License-Identifier: MIT */
/*
 * Copies a file through io_uring's fixed buffers, which it mallocs and frees as it goes. malloc
 * hands out the same addresses with new pages behind them, so a cache that missed a free() would
 * make the kernel fill pages that the program no longer sees.
 */
#include <pindown/uring.h>

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <liburing.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { BUFFER = 256 * 1024, PIECE = 16 * 1024 };

static struct io_uring ring;
static struct pindown_cache *cache;

static void die(const char *what, const char *why)
{
    fprintf(stderr, "copy: %s: %s\n", what, why);
    exit(EXIT_FAILURE);
}

/* One fixed read or write. The whole buffer is asked for, so that its other pieces are hits. */
static size_t transfer(int opcode, int fd, char *buffer, size_t start, size_t len, off_t offset)
{
    struct pindown_ref *ref;
    if (pindown_get(cache, buffer, BUFFER, PINDOWN_LOCAL_WRITE, &ref) != 0)
        die("pindown_get", pindown_last_error());

    struct io_uring_sqe *const sqe = io_uring_get_sqe(&ring);
    io_uring_prep_rw(opcode, sqe, fd, buffer + start, (unsigned)len, (uint64_t)offset + start);
    sqe->buf_index = (uint16_t)pindown_uring_buf_index(ref);
    struct io_uring_cqe *cqe;
    int result = io_uring_submit(&ring);
    if (result >= 0 && (result = io_uring_wait_cqe(&ring, &cqe)) == 0) {
        result = cqe->res;
        io_uring_cqe_seen(&ring, cqe);
    }
    pindown_put(ref);
    if (result < 0)
        die(opcode == IORING_OP_READ_FIXED ? "read" : "write", strerror(-result));
    return (size_t)result;
}

/* Copies up to one buffer's worth, and checks it against plain reads of both files. */
static size_t copy_some(int from, int to, off_t offset)
{
    static char expected[BUFFER];
    char *const buffer = malloc(BUFFER);
    if (!buffer)
        die("malloc", strerror(errno));

    size_t len = 0;
    for (size_t got = 1; got > 0 && len < BUFFER; len += got) {
        const size_t piece = BUFFER - len < PIECE ? BUFFER - len : PIECE;
        got = transfer(IORING_OP_READ_FIXED, from, buffer, len, piece, offset);
    }
    for (size_t done = 0; done < len;)
        done += transfer(IORING_OP_WRITE_FIXED, to, buffer, done, len - done, offset);

    if (pread(from, expected, len, offset) != (ssize_t)len || memcmp(buffer, expected, len) != 0)
        die("verify", "the buffer differs from the source");
    if (pread(to, expected, len, offset) != (ssize_t)len || memcmp(buffer, expected, len) != 0)
        die("verify", "the copy differs from the source");
    free(buffer);
    return len;
}

static void print_statistics(void)
{
    struct pindown_stats stats = {.size = sizeof stats};
    struct pindown_monitor_info info = {.size = sizeof info};
    pindown_stats(cache, &stats);
    pindown_describe(cache, &info);
    printf("Cache: %" PRIu64 " hits, %" PRIu64 " misses, %" PRIu64 " invalidations, %" PRIu64
           " evictions, %" PRIu64 " bytes pinned now\nMonitor: %s\n",
           stats.hits, stats.misses, stats.invalidations, stats.evictions, stats.bytes_pinned,
           info.why);
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("Usage: copy FILE NEW-FILE\n", stderr);
        return 2;
    }
#ifdef M_MMAP_THRESHOLD
    /* Makes every free() give its pages back, as it does unasked for large blocks. */
    mallopt(M_MMAP_THRESHOLD, BUFFER / 2);
#endif
    const int error = io_uring_queue_init(1, &ring, 0);
    if (error)
        die("cannot set up an io_uring", strerror(-error));
    if (pindown_uring_open(&ring, NULL, NULL, &cache) != 0)
        die("pindown_uring_open", pindown_last_error());

    struct stat source;
    const int from = open(argv[1], O_RDONLY | O_NONBLOCK);
    if (from < 0 || fstat(from, &source) != 0 || fcntl(from, F_SETFL, 0) != 0)
        die(argv[1], strerror(errno));
    if (!S_ISREG(source.st_mode))
        die(argv[1], "not a regular file");
    const int to = open(argv[2], O_RDWR | O_CREAT | O_EXCL, source.st_mode & 0666);
    if (to < 0)
        die(argv[2], strerror(errno));

    off_t size = 0;
    for (size_t len; (len = copy_some(from, to, size)) > 0;)
        size += (off_t)len;
    if (close(to) != 0)
        die(argv[2], strerror(errno));
    printf("Copied and verified %jd bytes.\n", (intmax_t)size);
    print_statistics();

    pindown_close(cache);
    io_uring_queue_exit(&ring);
    return EXIT_SUCCESS;
}
