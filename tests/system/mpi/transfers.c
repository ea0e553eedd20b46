/* SPDX-License-Identifier: MIT */
/*
 * Tests a cache beside MPI's own.
 *
 *     transfers before|after auto|memhooks|manual
 *
 * This is one of two MPI ranks that also talk over a queue pair of their own, through a pindown
 * cache that is opened before or after MPI_Init(). The second word is the monitor that the default
 * options must give; "manual" is asked for by name, is never told anything, and must deliver wrong
 * bytes.
 */
#include "loopback.h"
#include "support/harness.h"

#include <pindown/pool.h>
#include <pindown/verbs.h>

#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <malloc.h>
#include <mpi.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { IN_FLIGHT = 256, ROUNDS = 24, ROUNDS_PER_BUFFER = 3, RENEWALS = ROUNDS / ROUNDS_PER_BUFFER };
enum { STRIDE = 8 << 10, MAP_FROM = 1 << 20, MPI_BYTES = 256 << 10 };
enum direction { RECEIVE, SEND, DIRECTIONS };
enum kind { POOL, MAPPED, HEAP, KINDS };

/* Each transfer takes a random slice of its own STRIDE bytes of one of these. */
static struct buffer {
    const char *name;
    unsigned transfers; /* in each direction and round */
    size_t size;
    char *base;
    bool used;
    unsigned reused, hits, wrong; /* reused: its pages went, and its address came back */
} buffers[KINDS] = {
    {.name = "pool", .transfers = IN_FLIGHT - 64, .size = 4 << 20},
    {.name = "mapped", .transfers = 32, .size = MAP_FROM},
    {.name = "heap", .transfers = 32, .size = MAP_FROM * 3 / 4},
};

static struct transfer {
    struct buffer *buffer;
    uint64_t *words, seed;
    size_t count;
    struct pindown_ref *ref;
} transfers[DIRECTIONS][IN_FLIGHT];

static struct loopback loop;
static struct loopback_end to_peer;
static struct pindown_cache *cache;
static const char *monitor;
static bool is_control;
static int rank = -1;
static atomic_uint warnings;

void test_fail(const char *file, int line, const char *format, ...)
{
    char text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    fprintf(stderr, "rank %d: %s:%d: %s\n", rank, file, line, text);
    _exit(EXIT_FAILURE);
}

static void check_device(int error)
{
    if (error)
        FAIL("%s", loopback_error());
}

static void on_log(void *ctx, enum pindown_log_level level, const char *message)
{
    (void)ctx, (void)level;
    /* Without userfaultfd the open warns once of the fallback, which this test expects. */
    static bool told;
    if (!told && strstr(message, "libc hooks alone: userfaultfd is refused")) {
        told = true;
        return;
    }
    fprintf(stderr, "rank %d: logged: %s\n", rank, message);
    warnings++;
}

static struct pindown_stats stats(void)
{
    struct pindown_stats now = {.size = sizeof now};
    CHECK_OK(pindown_stats(cache, &now));
    return now;
}

/*
 * Whether the start of mmap() differs from libc's file, as it does once MPI has patched it. pindown
 * changes only a later instruction there.
 */
static bool libc_is_patched(void)
{
    const char *const entry = dlsym(dlopen("libc.so.6", RTLD_NOW | RTLD_NOLOAD), "mmap");
    Dl_info libc;
    CHECK(entry && dladdr(entry, &libc));
    char original[2];
    const int fd = open(libc.dli_fname, O_RDONLY);
    CHECK_EQ(pread(fd, original, sizeof original, entry - (char *)libc.dli_fbase), sizeof original);
    close(fd);
    return memcmp(entry, original, sizeof original) != 0;
}

static void open_cache(void)
{
    check_device(loopback_open(getenv("PINDOWN_TEST_DEVICE"), &loop));
    const struct pindown_options options = {
        .size = sizeof options,
        .monitor = is_control ? PINDOWN_MONITOR_MANUAL : PINDOWN_MONITOR_AUTO,
        .log = on_log,
        .log_level = PINDOWN_LOG_WARN,
    };
    const bool was_patched = libc_is_patched();
    CHECK_OK(pindown_verbs_open(loop.near.pd, NULL, &options, &cache));
    CHECK_EQ(libc_is_patched(), was_patched);
}

static void check_monitor(void)
{
    struct pindown_monitor_info info = {.size = sizeof info};
    CHECK_OK(pindown_describe(cache, &info));
    const uint32_t uses = is_control                     ? 0
                          : strcmp(monitor, "auto") == 0 ? PINDOWN_USES_HOOKS | PINDOWN_USES_EVENTS
                                                         : PINDOWN_USES_HOOKS;
    if (strcmp(pindown_monitor_name(info.monitor), monitor) != 0 || info.uses != uses)
        FAIL("not %s, but %s", monitor, info.why);
    CHECK_EQ(warnings, 0);
}

static void connect_to_peer(void)
{
    to_peer.cq = ibv_create_cq(loop.context, DIRECTIONS * IN_FLIGHT, NULL, NULL, 0);
    CHECK(to_peer.cq);
    struct ibv_qp_init_attr attr = {
        .send_cq = to_peer.cq,
        .recv_cq = to_peer.cq,
        .cap = {IN_FLIGHT, IN_FLIGHT, 1, 1, 0},
        .qp_type = IBV_QPT_RC,
        .sq_sig_all = 1,
    };
    to_peer.qp = ibv_create_qp(loop.near.pd, &attr);
    CHECK(to_peer.qp);
    uint32_t number = to_peer.qp->qp_num;
    MPI_Sendrecv_replace(&number, 1, MPI_UINT32_T, !rank, 0, !rank, 0, MPI_COMM_WORLD,
                         MPI_STATUS_IGNORE);
    check_device(loopback_connect(&loop, to_peer.qp, number));
}

static void fill(uint64_t *words, size_t count, uint64_t seed)
{
    for (size_t i = 0; i < count; i++)
        words[i] = seed + i;
}

static bool is_filled(const uint64_t *words, size_t count, uint64_t seed)
{
    for (size_t i = 0; i < count; i++)
        if (words[i] != seed + i)
            return false;
    return true;
}

/* Both ends of a message compute the same number, which no other message has. */
static uint64_t seed_of(int sender, unsigned round, unsigned index)
{
    return (((uint64_t)round * (IN_FLIGHT + 1) + index) * 2 + (unsigned)sender + 1) *
           0x9e3779b97f4a7c15U;
}

/*
 * free() gives pages back only from a mapping or the top of the heap. A block that lands elsewhere,
 * or where the last free() gave nothing back, is halved and kept. That also leaves room below the
 * buffer for what MPI allocates later.
 */
static void allocate(struct buffer *buffer, uintptr_t avoid)
{
    for (;;) {
        buffer->base = malloc(buffer->size);
        CHECK(buffer->base);
        const uintptr_t end = (uintptr_t)buffer->base + buffer->size, top = (uintptr_t)sbrk(0);
        if ((uintptr_t)buffer->base != avoid &&
            (buffer == &buffers[MAPPED] ? end > top : end <= top && top - end < STRIDE))
            return;
        buffer->base = realloc(buffer->base, buffer->size / 2);
    }
}

static void renew(struct buffer *buffer)
{
    const uintptr_t old = (uintptr_t)buffer->base, old_break = (uintptr_t)sbrk(0);
    free(buffer->base);
    const bool released = old > old_break || (uintptr_t)sbrk(0) < old + STRIDE;
    allocate(buffer, released ? 0 : old);
    buffer->reused += released && (uintptr_t)buffer->base == old;
    buffer->used = false;
}

/* A buffer's first get asks for all of it, and the later ones for their slices. */
static struct pindown_ref *get(struct buffer *buffer, void *addr, size_t len, unsigned access)
{
    struct pindown_ref *ref;
    if (buffer->used)
        CHECK_OK(pindown_get(cache, addr, len, access, &ref));
    else
        CHECK_OK(pindown_get(cache, buffer->base, buffer->size, PINDOWN_LOCAL_WRITE, &ref));
    buffer->used = true;
    return ref;
}

static void post(enum direction direction, unsigned round, unsigned index, struct buffer *buffer,
                 unsigned place)
{
    struct transfer *const transfer = &transfers[direction][index];
    const uint64_t seed = seed_of(direction == SEND ? rank : !rank, round, index);
    const size_t len = 512 + (seed >> 32) % 448 * 8, offset = (seed >> 48) % 512 * 8;
    char *const addr = buffer->base + (size_t)(place * DIRECTIONS + direction) * STRIDE + offset;
    *transfer = (struct transfer){buffer, (void *)addr, seed, len / 8, NULL};
    transfer->ref = get(buffer, addr, len, direction == RECEIVE ? PINDOWN_LOCAL_WRITE : 0);

    struct ibv_sge sge = {(uintptr_t)addr, (uint32_t)len, pindown_verbs_mr(transfer->ref)->lkey};
    if (direction == RECEIVE) {
        struct ibv_recv_wr *bad, request = {.sg_list = &sge, .num_sge = 1};
        CHECK_EQ(ibv_post_recv(to_peer.qp, &request, &bad), 0);
    } else {
        fill(transfer->words, transfer->count, seed);
        struct ibv_send_wr *bad, request = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND};
        CHECK_EQ(ibv_post_send(to_peer.qp, &request, &bad), 0);
    }
}

/* The pool comes first, so that the other buffers are freed with its receives in flight. */
static void post_all(enum direction direction, unsigned round)
{
    unsigned index = 0;
    for (struct buffer *buffer = buffers; buffer < buffers + KINDS; buffer++) {
        if (buffer != &buffers[POOL] && direction == RECEIVE && round % ROUNDS_PER_BUFFER == 0)
            renew(buffer);
        const uint64_t before = stats().hits;
        for (unsigned place = 0; place < buffer->transfers; place++)
            post(direction, round, index++, buffer, place);
        buffer->hits += (unsigned)(stats().hits - before);
    }
    CHECK_EQ(index, IN_FLIGHT);
}

/* MPI's own cache registers these buffers, and must hear that they are freed. */
static void swap_through_mpi(unsigned round)
{
    enum { COUNT = MPI_BYTES / 8 };
    uint64_t *const out = malloc(MAP_FROM), *const in = malloc(MAP_FROM);
    CHECK(out && in);
    fill(out, COUNT, seed_of(rank, round, IN_FLIGHT));
    MPI_Sendrecv(out, COUNT, MPI_UINT64_T, !rank, 0, in, COUNT, MPI_UINT64_T, !rank, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK(is_filled(in, COUNT, seed_of(!rank, round, IN_FLIGHT)));
    free(out);
    free(in);
}

static void play_round(unsigned round)
{
    post_all(RECEIVE, round);
    /* The peer sends nothing until the swap, so every receive is still with the device. */
    struct ibv_wc none;
    CHECK_EQ(ibv_poll_cq(to_peer.cq, 1, &none), 0);
    swap_through_mpi(round);
    post_all(SEND, round);
    for (unsigned i = 0; i < DIRECTIONS * IN_FLIGHT; i++)
        check_device(loopback_wait(&to_peer));
    for (unsigned i = 0; i < IN_FLIGHT; i++) {
        const struct transfer *const received = &transfers[RECEIVE][i];
        received->buffer->wrong += !is_filled(received->words, received->count, received->seed);
        pindown_put(received->ref);
        pindown_put(transfers[SEND][i].ref);
    }
}

static void check_counts(void)
{
    const struct pindown_stats all = stats();
    printf("rank %d: %" PRIu64 " hits, %" PRIu64 " slow, %" PRIu64 " misses, %" PRIu64
           " invalidations\n",
           rank, all.hits, all.slow_hits, all.misses, all.invalidations);
    for (const struct buffer *buffer = buffers; buffer < buffers + KINDS; buffer++)
        printf("rank %d: %s: %u hits, address reused %u times, %u wrong\n", rank, buffer->name,
               buffer->hits, buffer->reused, buffer->wrong);
    fflush(stdout);
    for (const struct buffer *buffer = buffers; buffer < buffers + KINDS; buffer++) {
        const bool freed = buffer != &buffers[POOL];
        CHECK_EQ(buffer->wrong > 0, is_control && freed);
        CHECK_OP(buffer->hits, >=, buffer->transfers * DIRECTIONS * ROUNDS - RENEWALS);
        CHECK(!freed || buffer->reused >= RENEWALS / 2);
    }
    if (is_control)
        return;
    CHECK_OP(all.invalidations, >=, buffers[MAPPED].reused + buffers[HEAP].reused);
    CHECK_OP(all.fast_hits * 100, >, all.hits * 99);
}

/* The peer may be gone, so this writes through the device's loopback. */
static void check_without_mpi(void)
{
    static uint64_t landed;
    struct ibv_mr *const target = ibv_reg_mr(loop.far.pd, &landed, sizeof landed,
                                             IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    CHECK(target);
    const struct pindown_stats before = stats();
    for (uint64_t token = 0; token < 16; token++) {
        struct buffer *const buffer = &buffers[token < 8 ? MAPPED : HEAP];
        if (token % 4 == 0)
            renew(buffer);
        uint64_t *const word = (void *)(buffer->base + buffer->size / 2);
        *word = ~token;
        struct pindown_ref *const ref = get(buffer, word, sizeof *word, 0);
        check_device(loopback_transfer(&loop.near, IBV_WR_RDMA_WRITE, word,
                                       pindown_verbs_mr(ref)->lkey, &landed, target->rkey,
                                       sizeof *word));
        CHECK_EQ(landed, ~token);
        pindown_put(ref);
    }
    /* After each miss, the first hit on a slice may have to search. */
    CHECK_OP(stats().fast_hits - before.fast_hits, >=, 8);
    CHECK_EQ(ibv_dereg_mr(target), 0);
}

int main(int argc, char **argv)
{
    CHECK_EQ(argc, 3);
    const bool open_first = strcmp(argv[1], "before") == 0;
    monitor = argv[2];
    is_control = strcmp(monitor, "manual") == 0;

    if (open_first)
        open_cache();
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (!open_first)
        open_cache();
    CHECK(libc_is_patched());
    connect_to_peer();

    struct pindown_pool *pool;
    void *slab;
    CHECK_OK(pindown_pool_open(NULL, &pool));
    CHECK_OK(pindown_pool_alloc(pool, buffers[POOL].size, &slab));
    buffers[POOL].base = slab;
    /* glibc moves these thresholds with each free, until they are set. */
    CHECK(mallopt(M_MMAP_THRESHOLD, MAP_FROM) && mallopt(M_TRIM_THRESHOLD, STRIDE) &&
          mallopt(M_TOP_PAD, 0));
    for (unsigned round = 0; round < ROUNDS; round++)
        play_round(round);
    check_monitor();
    check_counts();

    MPI_Finalize();
    if (!is_control)
        check_without_mpi();
    check_monitor();
    CHECK_OK(pindown_close(cache));
    pindown_pool_close(pool);
    CHECK_EQ(ibv_destroy_qp(to_peer.qp), 0);
    CHECK_EQ(ibv_destroy_cq(to_peer.cq), 0);
    /* The device refuses this while a region is left. */
    CHECK_EQ(ibv_destroy_qp(loop.near.qp), 0);
    CHECK_EQ(ibv_dealloc_pd(loop.near.pd), 0);
    printf("rank %d: ok\n", rank);
    return 0;
}
