/* SPDX-License-Identifier: MIT */
/*
 * An append-only log of text lines, kept on several machines. A replica's file starts with the
 * length of its log, which a commit moves only once the lines are durable. So after any crash each
 * replica holds whole lines, and every line that was reported as appended.
 *
 *   replicated-log replica FILE ADDRESS   keep a copy in FILE (truncate -s 1M FILE makes one)
 *   replicated-log append ADDRESS...      add the lines of standard input to every replica
 *   replicated-log show FILE              print a copy
 */
#include <pindown/fabric.h>

#include <endian.h>
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { START = 4096 /* the length has a block to itself */, MAX_REPLICAS = 8, LIMIT_MS = 30000 };

struct replica {
    const char *address;
    struct pindown_remote *remote;
    uint64_t len;
};

static int must(int result)
{
    if (result < 0)
        errx(1, "%s", pindown_last_error());
    return result;
}

static _Noreturn void keep_copy(const char *path, const char *address)
{
    const int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        err(1, "%s", path);
    const struct pindown_fabric_options options = {.size = sizeof options,
                                                   .listen = address,
                                                   .max_peers = 1, /* a log has one writer */
                                                   .flags = PINDOWN_FABRIC_PEER_EVENTS};
    struct pindown_fabric *fabric;
    struct pindown_region *region;
    struct pindown_fabric_info info = {.size = sizeof info};
    unsigned char descriptor[PINDOWN_DESCRIPTOR_SIZE];
    must(pindown_fabric_open(&options, &fabric));
    must(pindown_region_expose_file(fabric, fd, 0, 0, PINDOWN_REMOTE_READ | PINDOWN_REMOTE_WRITE,
                                    PINDOWN_REGION_PERSISTENT, &region));
    pindown_region_descriptor(region, descriptor);
    must(pindown_fabric_describe(fabric, &info));
    printf("%s\n", info.address.text);
    fflush(stdout);
    for (;;) { /* Polling is all that it takes to serve the writer. */
        struct pindown_completion event;
        if (must(pindown_fabric_poll(fabric, 1, -1, &event)) && event.kind == PINDOWN_PEER_JOINED &&
            pindown_fabric_inject(fabric, event.peer, descriptor, sizeof descriptor) != 0)
            warnx("%s", pindown_last_error());
    }
}

static struct replica join(struct pindown_fabric *fabric, const char *address)
{
    struct replica replica = {.address = address};
    unsigned char descriptor[PINDOWN_DESCRIPTOR_SIZE];
    struct pindown_completion got;
    uint64_t peer;
    must(pindown_fabric_connect(fabric, address, LIMIT_MS, &peer));
    must(pindown_fabric_recv_wait(fabric, peer, descriptor, sizeof descriptor, LIMIT_MS, &got));
    must(pindown_remote_open(fabric, peer, descriptor, got.len, &replica.remote));
    must(pindown_remote_read(replica.remote, 0, &replica.len, 8, LIMIT_MS, PINDOWN_BLOCK));
    replica.len = le64toh(replica.len);
    return replica;
}

/*
 * Starts four operations and waits for none: the library holds the commit back until the write and
 * flush before it have succeeded.
 */
static void start_append(struct replica *replica, const char *text, size_t len)
{
    struct pindown_remote *const remote = replica->remote;
    const uint64_t at = START + replica->len;
    replica->len += len;
    must(pindown_remote_write(remote, at, text, len, LIMIT_MS, replica));
    must(pindown_remote_flush(remote, at, len, PINDOWN_FLUSH_PERSISTENT, LIMIT_MS, replica));
    must(pindown_remote_commit(remote, 0, replica->len, LIMIT_MS, replica));
    must(pindown_remote_flush(remote, 0, 8, PINDOWN_FLUSH_PERSISTENT, LIMIT_MS, replica));
}

static void finish_appends(struct pindown_fabric *fabric, int count)
{
    for (int pending = 4 * count; pending;) {
        struct pindown_completion done;
        if (!must(pindown_fabric_poll(fabric, 1, -1, &done)))
            continue;
        if (done.error)
            errx(1, "%s: %s", ((const struct replica *)done.context)->address, done.why);
        pending--;
    }
}

/* A writer that died between two commits left some replicas behind. */
static void catch_up(struct pindown_fabric *fabric, struct replica *replicas, int count)
{
    const struct replica *longest = replicas;
    for (int i = 1; i < count; i++)
        longest = replicas[i].len > longest->len ? &replicas[i] : longest;
    for (int i = 0; i < count; i++) {
        const size_t len = longest->len - replicas[i].len;
        if (!len)
            continue;
        char *const text = malloc(len);
        if (!text)
            err(1, "malloc");
        must(pindown_remote_read(longest->remote, START + replicas[i].len, text, len, LIMIT_MS,
                                 PINDOWN_BLOCK));
        start_append(&replicas[i], text, len);
        finish_appends(fabric, 1);
        free(text);
    }
}

static void append(char *const *addresses, int count)
{
    const struct pindown_fabric_options options = {.size = sizeof options, .toward = addresses[0]};
    struct pindown_fabric *fabric;
    struct replica replicas[MAX_REPLICAS];
    must(pindown_fabric_open(&options, &fabric));
    for (int i = 0; i < count; i++)
        replicas[i] = join(fabric, addresses[i]);
    catch_up(fabric, replicas, count);
    char *line = NULL;
    size_t room = 0;
    for (ssize_t len; (len = getline(&line, &room, stdin)) > 0;) {
        if (line[len - 1] != '\n')
            line[len++] = '\n'; /* in place of the NUL */
        for (int i = 0; i < count; i++)
            start_append(&replicas[i], line, (size_t)len);
        finish_appends(fabric, count);
        printf("durable up to byte %" PRIu64 "\n", replicas[0].len);
        fflush(stdout);
    }
    if (ferror(stdin))
        err(1, "standard input");
    free(line);
    must(pindown_fabric_close(fabric));
}

static void show(const char *path)
{
    uint64_t len;
    FILE *const file = fopen(path, "re");
    if (!file)
        err(1, "%s", path);
    if (fread(&len, sizeof len, 1, file) != 1 || fseek(file, START, SEEK_SET) != 0)
        errx(1, "%s is not a log", path);
    for (len = le64toh(len); len; len--) {
        const int byte = getc(file);
        if (byte == EOF)
            errx(1, "%s is shorter than its log", path);
        putchar(byte);
    }
    fclose(file);
}

int main(int argc, char **argv)
{
    if (argc == 4 && strcmp(argv[1], "replica") == 0)
        keep_copy(argv[2], argv[3]);
    else if (argc > 2 && argc <= 2 + MAX_REPLICAS && strcmp(argv[1], "append") == 0)
        append(argv + 2, argc - 2);
    else if (argc == 3 && strcmp(argv[1], "show") == 0)
        show(argv[2]);
    else
        errx(2, "expected: replica FILE ADDRESS, append ADDRESS (up to 8), or show FILE");
    return 0;
}
