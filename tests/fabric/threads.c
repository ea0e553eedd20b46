/* SPDX-License-Identifier: MIT */
/* Tests many threads on one endpoint, against many clients that come and go. */
#include "pair.h"

#include <malloc.h>
#include <stdlib.h>
#include <unistd.h>

enum { THREADS = 32, MAX_CLIENTS = 16, LEN = 24000, WARM_UP = 4 };

struct job {
    uint64_t seed;
    unsigned char descriptor[PINDOWN_DESCRIPTOR_SIZE];
};

static atomic_uint jobs_done, jobs_lost;

static int clients(void)
{
    return on_verbs() ? 2 : getenv("TEST_FULL_SIZE") ? MAX_CLIENTS : 4;
}

static int rounds(void)
{
    return getenv("TEST_FULL_SIZE") ? 100 : 12;
}

/* Reads the client's region, writes it back changed, and sends a large reply. */
static int work(struct pindown_fabric *fabric, uint64_t peer, const struct job *job,
                unsigned char *buffer)
{
    struct pindown_remote *remote = NULL;
    int error = pindown_remote_open(fabric, peer, job->descriptor, sizeof job->descriptor, &remote);
    if (!error)
        error = pindown_remote_read(remote, 0, buffer, LEN, -1, PINDOWN_BLOCK);
    CHECK(error || holds(buffer, LEN, job->seed));
    fill(buffer, LEN, job->seed + 1);
    if (!error)
        error = pindown_remote_write(remote, 0, buffer, LEN, -1, PINDOWN_BLOCK);
    if (!error)
        error = pindown_remote_flush(remote, 0, LEN, PINDOWN_FLUSH_VISIBLE, -1, PINDOWN_BLOCK);
    pindown_remote_close(remote);
    return error ? error
                 : pindown_fabric_send_tagged(fabric, peer, job->seed, buffer, LEN, -1,
                                              PINDOWN_BLOCK);
}

static void *worker(void *fabric)
{
    unsigned char *const buffer = make_buffer(LEN, 1);
    for (;;) {
        struct job job;
        struct pindown_completion got;
        CHECK_OK(pindown_fabric_recv_wait(fabric, PINDOWN_ANY_PEER, &job, sizeof job, -1, &got));
        if (got.len == 0)
            return NULL;
        const int error = work(fabric, got.peer, &job, buffer);
        CHECK(!error || error == -ECONNRESET || error == -ENOTCONN || error == -EIO);
        atomic_fetch_add(error ? &jobs_lost : &jobs_done, 1);
    }
}

/* Each round is a new peer with two jobs. Every fourth leaves with a third job under way. */
static void play_round(struct pindown_fabric *fabric, uint64_t peer, uint64_t seed, bool leaves)
{
    struct pindown_region *regions[3];
    unsigned char *buffers[3], *const reply = make_buffer(LEN, 0);
    for (int i = 0; i < 2 + leaves; i++) {
        struct job job = {.seed = seed + 2 * (uint64_t)i};
        buffers[i] = make_buffer(LEN, job.seed);
        CHECK_OK(pindown_region_expose(fabric, buffers[i], LEN, READ_WRITE, &regions[i]));
        pindown_region_descriptor(regions[i], job.descriptor);
        CHECK_OK(pindown_fabric_inject(fabric, peer, &job, sizeof job));
    }
    for (uint64_t i = 0; i < 2; i++) {
        CHECK_OK(
            pindown_fabric_recv_tagged_wait(fabric, peer, seed + 2 * i, 0, reply, LEN, -1, NULL));
        CHECK(holds(reply, LEN, seed + 2 * i + 1) && holds(buffers[i], LEN, seed + 2 * i + 1));
    }
    CHECK_OK(pindown_fabric_disconnect(fabric, peer));
    for (int i = 0; i < 2 + leaves; i++) {
        CHECK_OK(pindown_region_withdraw(regions[i]));
        free_buffer(buffers[i], LEN);
    }
    free_buffer(reply, LEN);
}

static void client(int fd)
{
    struct pindown_fabric *const fabric = open_endpoint(default_options());
    for (int round = 0; round < rounds(); round++) {
        const uint64_t peer = connect_to_told(fd, fabric);
        play_round(fabric, peer, (uint64_t)getpid() << 16 | (uint64_t)round << 3, round % 4 == 3);
        tell(fd, "", 1);
    }
    pindown_fabric_close(fabric);
}

static size_t heap_in_use(void)
{
#if __GLIBC_PREREQ(2, 33)
    return mallinfo2().uordblks;
#else
    return (unsigned)mallinfo().uordblks;
#endif
}

TEST_FOR(threads_serve_rounds_of_clients_with_flat_memory, 240)
{
    struct child children[MAX_CLIENTS];
    const int count = clients();
    for (int i = 0; i < count; i++)
        children[i] = child_start(client);
    struct pindown_fabric *const fabric = open_endpoint(default_options());
    const uint64_t pins = pins_held(fabric);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, worker, fabric), 0);
    size_t heap = 0;
    for (int round = 0; round < rounds(); round++) {
        if (round == WARM_UP)
            heap = heap_in_use();
        for (int i = 0; i < count; i++)
            tell_address(children[i].fd, fabric);
        for (int i = 0; i < count; i++)
            hear(children[i].fd, &(char){0}, 1);
    }
    for (int i = 0; i < count; i++)
        child_finish(&children[i]);
    while (info_of(fabric).peers)
        serve_for(fabric, 10);
    /* At full size, a leak of one operation for each peer would be twice this. */
    CHECK_OP(heap_in_use(), <, heap + 256 * KIB);

    uint64_t self = 0;
    CHECK_OK(pindown_fabric_connect(fabric, info_of(fabric).address.text, LONG_MS, &self));
    for (int i = 0; i < THREADS; i++)
        CHECK_OK(pindown_fabric_inject(fabric, self, NULL, 0));
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    CHECK_OP(jobs_done + jobs_lost, >=, 2 * count * rounds());
    CHECK_OP(jobs_lost, >=, count * (rounds() / 4));
    CHECK_EQ(info_of(fabric).operations, 0);
    CHECK_EQ(pins_held(fabric), pins);
    CHECK_OK(pindown_fabric_close(fabric));
}
