/* SPDX-License-Identifier: MIT */
/*
 * The steps that the initiator runs. To add one, write a function and list it in steps[]. If it
 * calls what release 1.0 lacks, put both under "#ifndef RELEASED": the target needs no change.
 */
#include "initiator.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

enum { MIB = 1 << 20, QUEUED = 600 };

/* These lie on both sides of each size at which release 1.0 changes how a payload travels. */
static const size_t sizes[] = {
    1, 3 * MIB + 5, 100, PINDOWN_MAX_INJECT, PINDOWN_MAX_INJECT + 1, 70000, MIB, MIB + 1, 8};
enum { SIZES = sizeof sizes / sizeof *sizes };

/* All are in flight at once, so small ones must not be matched ahead of large ones. */
static void echo_messages(const struct initiator *self, bool tagged)
{
    struct pindown_fabric *const fabric = self->fabric;
    struct pindown_completion sent[SIZES], received[SIZES];
    const unsigned char *bytes[SIZES];
    initiator_ask(self, tagged ? ECHO_TAGGED : ECHO, SIZES);
    for (size_t i = 0, at = 0; i < SIZES; at += sizes[i++]) {
        const uint64_t tag = UINT64_MAX - i;
        const size_t len = sizes[i];
        void *const into = self->got + at;
        bytes[i] = initiator_bytes(len);
        if (tagged) {
            REQUIRE(!pindown_fabric_recv_tagged(fabric, self->peer, tag, 0, into, len, LIMIT_MS,
                                                &received[i]));
            REQUIRE(!pindown_fabric_send_tagged(fabric, self->peer, tag, bytes[i], len, LIMIT_MS,
                                                &sent[i]));
        } else {
            REQUIRE(!pindown_fabric_recv(fabric, self->peer, into, len, LIMIT_MS, &received[i]));
            REQUIRE(!pindown_fabric_send(fabric, self->peer, bytes[i], len, LIMIT_MS, &sent[i]));
        }
    }
    REQUIRE(initiator_await(self, 2 * (size_t)SIZES) == 0);
    for (size_t i = 0, at = 0; i < SIZES; at += sizes[i++])
        REQUIRE(received[i].len == sizes[i] && memcmp(self->got + at, bytes[i], sizes[i]) == 0);
}

static void messages(struct initiator *self)
{
    echo_messages(self, false);
    echo_messages(self, true);
}

#ifndef RELEASED
/* A target of release 1.0 knows no list, so each block has to go by itself. */
static void lists_of_blocks(struct initiator *self)
{
    struct pindown_block blocks[QUEUED];
    for (size_t i = 0; i < QUEUED; i++) {
        const size_t len = initiator_random(i % 2 ? 300 : 30000);
        blocks[i] =
            (struct pindown_block){initiator_random(MIB), (void *)initiator_bytes(len), len};
        memcpy(self->model + blocks[i].offset, blocks[i].buf, len);
    }
    REQUIRE(!pindown_remote_writev(self->remote, blocks, QUEUED, LIMIT_MS, PINDOWN_BLOCK));
    for (size_t i = 0; i < QUEUED; i++)
        blocks[i].buf = self->got + blocks[i].offset;
    REQUIRE(!pindown_remote_readv(self->remote, blocks, QUEUED, LIMIT_MS, PINDOWN_BLOCK));
    for (size_t i = 0; i < QUEUED; i++)
        REQUIRE(memcmp(blocks[i].buf, self->model + blocks[i].offset, blocks[i].len) == 0);
}
#endif

static void one_access_at_a_time(struct initiator *self)
{
    for (size_t i = 0; i < SIZES; i++) {
        const size_t len = sizes[i], offset = i % 2 ? REGION_SIZE - len : initiator_random(MIB);
        struct pindown_completion done;
        initiator_write(self, offset, len, &done);
        REQUIRE(initiator_await(self, 1) == 0);
        REQUIRE(
            !pindown_remote_read(self->remote, offset, self->got, len, LIMIT_MS, PINDOWN_BLOCK));
        REQUIRE(memcmp(self->got, self->model + offset, len) == 0);
    }
}

/*
 * A read may see a write that was started after it. So the reads sweep up the region, and the other
 * operations fall just ahead of them, where they overlap each other and the next reads.
 */
static void queue(const struct initiator *self, size_t percent_of_reads)
{
    static struct pindown_completion done[QUEUED];
    size_t swept = 0;
    for (size_t i = 0; i < QUEUED; i++) {
        const size_t len = i % 100 == 10 ? MIB + 1 + initiator_random(MIB / 2)
                                         : 1 + initiator_random(i % 2 ? 300 : 30000);
        const size_t ahead = swept + initiator_random(200);
        if (initiator_random(100) < percent_of_reads) {
            REQUIRE(!pindown_remote_read(self->remote, swept, self->got + swept, len, LIMIT_MS,
                                         &done[i]));
            swept += len;
        } else if (i % 50 == 25) {
            REQUIRE(!pindown_remote_flush(self->remote, 0, ahead + 1, PINDOWN_FLUSH_VISIBLE,
                                          LIMIT_MS, &done[i]));
        } else if (i % 25 == 1) {
            initiator_commit(self, (ahead + 7) / 8 * 8, &done[i]);
        } else {
            initiator_write(self, ahead, len, &done[i]);
        }
    }
    REQUIRE(initiator_await(self, QUEUED) == 0);
    REQUIRE(memcmp(self->got, self->model, swept) == 0);
}

static void queued_writes(struct initiator *self)
{
    queue(self, 0);
}

static void queued_reads_and_writes(struct initiator *self)
{
    queue(self, 40);
}

static void queued_reads(struct initiator *self)
{
    queue(self, 100);
}

/* A log's append: a record, a flush, the commit of its end and another flush, all in flight. */
static void flush_and_commit(struct initiator *self)
{
    struct pindown_remote_info info = {.size = sizeof info};
    REQUIRE(!pindown_remote_describe(self->remote, &info) && info.len == REGION_SIZE);
    REQUIRE(self->region == FILE_REGION || info.persistent == PINDOWN_METHOD_NONE);
    const enum pindown_flush kind =
        self->region == FILE_REGION ? PINDOWN_FLUSH_PERSISTENT : PINDOWN_FLUSH_VISIBLE;
    for (size_t i = 0, at = MIB; i < SIZES; at += sizes[i++]) {
        struct pindown_completion done[4];
        initiator_write(self, at, sizes[i], &done[0]);
        REQUIRE(!pindown_remote_flush(self->remote, at, sizes[i], kind, LIMIT_MS, &done[1]));
        initiator_commit(self, 8 * i, &done[2]);
        REQUIRE(!pindown_remote_flush(self->remote, 8 * i, 8, kind, LIMIT_MS, &done[3]));
        REQUIRE(initiator_await(self, 4) == 0);
    }
}

/* Only the target knows that its file has shrunk. The commit's own place is still in the file. */
static void fail_a_write(struct initiator *self, size_t len, bool flush)
{
    struct pindown_completion written, flushed, committed;
    REQUIRE(!pindown_remote_write(self->remote, REGION_SIZE / 2, initiator_bytes(len), len,
                                  LIMIT_MS, &written));
    if (flush)
        REQUIRE(!pindown_remote_flush(self->remote, 0, 8, PINDOWN_FLUSH_PERSISTENT, LIMIT_MS,
                                      &flushed));
    REQUIRE(!pindown_remote_commit(self->remote, 0, len, LIMIT_MS, &committed));
    initiator_await(self, flush ? 3 : 2);
    REQUIRE(written.error == 0 || written.error == -ERANGE);
    REQUIRE(!flush || flushed.error != 0);
    REQUIRE(committed.error == -ECANCELED);
    initiator_open_remote(self);
}

static void commit_behind_a_failed_write(struct initiator *self)
{
    initiator_resize_file(self, REGION_SIZE / 2);
    for (int flush = 0; flush < 2; flush++) {
        fail_a_write(self, 100, flush);
        fail_a_write(self, 2 * (size_t)MIB, flush);
    }
    initiator_resize_file(self, REGION_SIZE);
}

enum { ON_MEMORY = 1 << MEMORY_REGION, ON_FILE = 1 << FILE_REGION, ON_BOTH = ON_MEMORY | ON_FILE };

/* After each step, the target's region is compared with the model. */
static const struct step {
    const char *name;
    void (*run)(struct initiator *self);
    unsigned regions;
} steps[] = {
    {"messages", messages, ON_MEMORY},
    {"one access at a time", one_access_at_a_time, ON_BOTH},
    {"queued writes", queued_writes, ON_BOTH},
    {"queued reads and writes", queued_reads_and_writes, ON_BOTH},
    {"queued reads", queued_reads, ON_BOTH},
#ifndef RELEASED
    {"lists of blocks", lists_of_blocks, ON_BOTH},
#endif
    {"a commit behind a failed write", commit_behind_a_failed_write, ON_FILE},
    {"flush and commit", flush_and_commit, ON_BOTH},
};

void steps_run(struct pindown_fabric *fabric, const char *target)
{
    static unsigned char models[REGIONS][REGION_SIZE], got[REGION_SIZE];
    struct initiator self = {.fabric = fabric, .got = got};
    REQUIRE(!pindown_fabric_connect(fabric, target, LIMIT_MS, &self.peer));
    for (const struct step *step = steps; step < steps + sizeof steps / sizeof *steps; step++) {
        for (enum region region = 0; region < REGIONS; region++) {
            if (!(step->regions & 1U << region))
                continue;
            self.region = region;
            self.model = models[region];
            printf("  %s: %s\n", region == FILE_REGION ? "file" : "memory", step->name);
            initiator_open_remote(&self);
            /* Or a read that moved nothing would find the right bytes from the last check. */
            memset(got, 0xa5, sizeof got);
            step->run(&self);
            initiator_check_region(&self);
        }
    }
    initiator_ask(&self, FINISH, 0);
}
