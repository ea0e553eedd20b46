/* SPDX-License-Identifier: MIT */
/* The target: exposes memory and a file, and obeys requests. It knows nothing of the steps. */
#include "peer.h"

#include <fcntl.h>
#include <unistd.h>

static unsigned char memory[REGION_SIZE] __attribute__((aligned(4096))), buffer[REGION_SIZE];

struct target {
    struct pindown_fabric *fabric;
    uint64_t peer;
    int file;
    struct pindown_region *regions[REGIONS];
};

static void send_back(const struct target *target, const void *bytes, size_t len)
{
    REQUIRE(
        !pindown_fabric_send(target->fabric, target->peer, bytes, len, LIMIT_MS, PINDOWN_BLOCK));
}

static void echo(const struct target *target, bool tagged)
{
    struct pindown_completion got;
    if (tagged) {
        REQUIRE(!pindown_fabric_recv_tagged_wait(target->fabric, target->peer, 0, UINT64_MAX,
                                                 buffer, sizeof buffer, LIMIT_MS, &got));
        REQUIRE(!pindown_fabric_send_tagged(target->fabric, target->peer, got.tag, buffer, got.len,
                                            LIMIT_MS, PINDOWN_BLOCK));
    } else {
        REQUIRE(!pindown_fabric_recv_wait(target->fabric, target->peer, buffer, sizeof buffer,
                                          LIMIT_MS, &got));
        send_back(target, buffer, got.len);
    }
}

static void obey(const struct target *target, const struct request *request)
{
    switch (request->kind) {
    case SEND_DESCRIPTOR:
        pindown_region_descriptor(target->regions[request->region], buffer);
        send_back(target, buffer, PINDOWN_DESCRIPTOR_SIZE);
        break;
    case SEND_CONTENTS:
        if (request->region == FILE_REGION)
            REQUIRE(pread(target->file, buffer, sizeof buffer, 0) == REGION_SIZE);
        send_back(target, request->region == FILE_REGION ? buffer : memory, REGION_SIZE);
        break;
    case RESIZE_FILE:
        REQUIRE(ftruncate(target->file, (off_t)request->number) == 0);
        send_back(target, buffer, 0);
        break;
    case ECHO:
    case ECHO_TAGGED:
        for (size_t i = 0; i < request->number; i++)
            echo(target, request->kind == ECHO_TAGGED);
        break;
    case FINISH:
        break;
    }
}

static uint64_t await_event(struct pindown_fabric *fabric, enum pindown_completion_kind kind)
{
    struct pindown_completion event;
    REQUIRE(pindown_fabric_poll(fabric, 1, LIMIT_MS, &event) == 1);
    REQUIRE(event.kind == kind && event.error == 0);
    return event.peer;
}

void target_run(struct pindown_fabric *fabric)
{
    const unsigned access = PINDOWN_REMOTE_READ | PINDOWN_REMOTE_WRITE;
    struct target target = {.fabric = fabric,
                            .file = open("region", O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600)};
    REQUIRE(ftruncate(target.file, REGION_SIZE) == 0);
    REQUIRE(!pindown_region_expose(fabric, memory, sizeof memory, access,
                                   &target.regions[MEMORY_REGION]));
    REQUIRE(!pindown_region_expose_file(fabric, target.file, 0, 0, access, 0,
                                        &target.regions[FILE_REGION]));
    target.peer = await_event(fabric, PINDOWN_PEER_JOINED);
    struct request request;
    do {
        REQUIRE(!pindown_fabric_recv_wait(fabric, target.peer, &request, sizeof request, LIMIT_MS,
                                          NULL));
        obey(&target, &request);
    } while (request.kind != FINISH);
    await_event(fabric, PINDOWN_PEER_LEFT);
}
