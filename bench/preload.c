/* SPDX-License-Identifier: MIT */
/*
 * bench-preload PINDOWN CACHE-LIBRARY: what pindown run and the cache library cost a verbs program.
 * It runs itself bare, with the library preloaded, and under the command, on a device that does
 * nothing.
 */
#include "samples.h"

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TURNS = 40, CALLS = 2048, IN_FLIGHT = 256, SLICE = 64 << 10, SLICES = 16 };
enum { REMOTE = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ };

static struct ibv_pd *pd;
static char *pool;
static struct ibv_mr *whole;

static struct ibv_mr *register_range(char *addr, size_t len)
{
    struct ibv_mr *const mr = ibv_reg_mr_iova2(pd, addr, len, (uintptr_t)addr, REMOTE);
    if (!mr)
        abort();
    return mr;
}

static void one_buffer(unsigned call)
{
    (void)call;
    ibv_dereg_mr(register_range(pool, SLICE));
}

static void in_flight(unsigned call)
{
    static struct ibv_mr *held[IN_FLIGHT];
    if (held[call % IN_FLIGHT])
        ibv_dereg_mr(held[call % IN_FLIGHT]);
    held[call % IN_FLIGHT] = register_range(pool + (size_t)(call * 7 % SLICES) * SLICE, SLICE);
}

static void post(uint32_t len)
{
    struct ibv_sge sge = {(uintptr_t)pool, len, whole->lkey};
    struct ibv_send_wr wr = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND}, *bad;
    ibv_post_send(&(struct ibv_qp){.context = pd->context}, &wr, &bad);
}

static void post_small(unsigned call)
{
    (void)call;
    post(64);
}

static void post_large(unsigned call)
{
    (void)call;
    post(SLICE);
}

static const struct {
    const char *name;
    void (*call)(unsigned call);
    bool beside_stale; /* a remote region has lost pages, so each message is searched for its key */
} rows[] = {
    {"register and deregister one buffer", one_buffer, false},
    {"the same on slices, 256 in flight", in_flight, false},
    {"post 64 bytes", post_small, false},
    {"post 64 bytes, searched", post_small, true},
    {"post 64 KiB, searched", post_large, true},
};
enum { ROWS = sizeof rows / sizeof *rows };

static char *map(size_t len)
{
    return mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1,
                0);
}

static double fastest_turn(void (*call)(unsigned call))
{
    double best = 1e9;
    for (int turn = 0; turn < TURNS; turn++) {
        const double start = now_ns();
        for (unsigned i = 0; i < CALLS; i++)
            call(i);
        const double each = (now_ns() - start) / CALLS;
        best = each < best ? each : best;
    }
    return best;
}

static int measure(void)
{
    double times[ROWS];
    pd = ibv_alloc_pd(ibv_open_device(NULL));
    pool = map((size_t)SLICES * SLICE);
    whole = register_range(pool, (size_t)SLICES * SLICE);
    for (size_t i = 0; i < ROWS; i++) {
        if (rows[i].beside_stale)
            madvise(register_range(map(SLICE), SLICE)->addr, SLICE, MADV_DONTNEED);
        times[i] = fastest_turn(rows[i].call);
    }
    /* Two registrations of one range have one key just if the second is a hit. */
    const uint32_t key = register_range(pool, SLICE)->lkey;
    const bool cached = key == register_range(pool, SLICE)->lkey;
    return cached != !!getenv("PINDOWN_CACHE") || fwrite(times, sizeof times, 1, stdout) != 1;
}

static void collect(char *const *command, double times[ROWS])
{
    int ends[2], status;
    const pid_t child = pipe(ends) == 0 ? fork() : -1;
    if (child == 0) {
        dup2(ends[1], STDOUT_FILENO);
        execvp(command[0], command);
        _exit(1);
    }
    if (child < 0 || waitpid(child, &status, 0) != child || status != 0 ||
        read(ends[0], times, ROWS * sizeof *times) != ROWS * sizeof *times) {
        fprintf(stderr, "bench-preload: a run under %s failed, or its cache was off\n", command[0]);
        exit(1);
    }
    close(ends[0]);
    close(ends[1]);
}

int main(int argc, char **argv)
{
    if (argc == 1)
        return measure();
    char preload[4096];
    if (argc != 3 ||
        snprintf(preload, sizeof preload, "LD_PRELOAD=%s", argv[2]) >= (int)sizeof preload)
        return 2;
    char *const commands[][6] = {
        {argv[0]},
        {"env", preload, "PINDOWN_CACHE=remote", argv[0]},
        {argv[1], "run", "--log=/dev/null", argv[0]},
        {argv[1], "run", "--log=/dev/null", "--cache=remote", argv[0]},
    };
    double times[4][ROWS];
    for (size_t i = 0; i < 4; i++)
        collect(commands[i], times[i]);
    printf(
        "| ns, fastest turn | bare | the cache library | `pindown run` | with `--cache=remote` |\n"
        "|---|---|---|---|---|\n");
    for (size_t i = 0; i < ROWS; i++)
        printf("| %s | %.0f | %.0f | %.0f | %.0f |\n", rows[i].name, times[0][i], times[1][i],
               times[2][i], times[3][i]);
    return 0;
}
