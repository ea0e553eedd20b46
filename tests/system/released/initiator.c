/* SPDX-License-Identifier: MIT */
/* The initiator's requests to the target, and its model of the target's regions. */
#include "initiator.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

size_t initiator_random(size_t limit)
{
    static unsigned short state[3];
    return (size_t)nrand48(state) % limit;
}

const unsigned char *initiator_bytes(size_t len)
{
    static uint16_t pool[REGION_SIZE / 4];
    static size_t filled;
    for (; filled < sizeof pool / sizeof *pool; filled++)
        pool[filled] = (uint16_t)initiator_random(UINT16_MAX + 1);
    REQUIRE(len < sizeof pool);
    return (const unsigned char *)pool + initiator_random(sizeof pool - len);
}

void initiator_ask(const struct initiator *self, enum request_kind kind, size_t number)
{
    const struct request request = {kind, self->region, number};
    REQUIRE(!pindown_fabric_inject(self->fabric, self->peer, &request, sizeof request));
}

static void receive(const struct initiator *self, size_t len)
{
    struct pindown_completion reply;
    REQUIRE(!pindown_fabric_recv_wait(self->fabric, self->peer, self->got, len, LIMIT_MS, &reply));
    REQUIRE(reply.len == len);
}

void initiator_resize_file(const struct initiator *self, size_t size)
{
    initiator_ask(self, RESIZE_FILE, size);
    receive(self, 0);
    memset(self->model + size, 0, REGION_SIZE - size);
}

void initiator_open_remote(struct initiator *self)
{
    pindown_remote_close(self->remote);
    initiator_ask(self, SEND_DESCRIPTOR, 0);
    receive(self, PINDOWN_DESCRIPTOR_SIZE);
    REQUIRE(!pindown_remote_open(self->fabric, self->peer, self->got, PINDOWN_DESCRIPTOR_SIZE,
                                 &self->remote));
}

size_t initiator_await(const struct initiator *self, size_t count)
{
    size_t failed = 0;
    for (; count; count--) {
        struct pindown_completion completion;
        REQUIRE(pindown_fabric_poll(self->fabric, 1, LIMIT_MS, &completion) == 1);
        REQUIRE(completion.context);
        *(struct pindown_completion *)completion.context = completion;
        if (completion.error)
            pindown_fail(completion.error, "an operation of kind %u failed: %s", completion.kind,
                         completion.why);
        failed += completion.error != 0;
    }
    return failed;
}

void initiator_write(const struct initiator *self, size_t offset, size_t len,
                     struct pindown_completion *done)
{
    const unsigned char *const bytes = initiator_bytes(len);
    REQUIRE(!pindown_remote_write(self->remote, offset, bytes, len, LIMIT_MS, done));
    memcpy(self->model + offset, bytes, len);
}

void initiator_commit(const struct initiator *self, size_t offset, struct pindown_completion *done)
{
    uint64_t stored;
    memcpy(&stored, initiator_bytes(sizeof stored), sizeof stored);
    REQUIRE(!pindown_remote_commit(self->remote, offset, le64toh(stored), LIMIT_MS, done));
    memcpy(self->model + offset, &stored, sizeof stored);
}

void initiator_check_region(const struct initiator *self)
{
    REQUIRE(!pindown_remote_flush(self->remote, 0, REGION_SIZE, PINDOWN_FLUSH_VISIBLE, LIMIT_MS,
                                  PINDOWN_BLOCK));
    initiator_ask(self, SEND_CONTENTS, 0);
    receive(self, REGION_SIZE);
    REQUIRE(memcmp(self->got, self->model, REGION_SIZE) == 0);
}
