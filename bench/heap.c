/* SPDX-License-Identifier: MIT */
/*
 * Prints what a cache adds to a malloc-heavy program, in percent. How often a round trims the heap
 * and faults it back in depends on all rounds before it. So two processes make the same calls from
 * the same heap, one with a cache and one without, and take turns round by round.
 */
#include <sched.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "samples.h"
#include "subject.h"

_Atomic size_t pins;

enum { PAIRS = 41, BLOCKS = 4096, STEPS = 100000, PAGE = 4096 };

/*
 * Most blocks are small. Some have up to 1 MiB, and one in 16 of those is registered. Every page is
 * written.
 */
static double allocate_and_free(uint64_t seed, subject *user)
{
    static char *blocks[BLOCKS];
    const double start = now_ns();
    for (size_t step = 0; step < STEPS; step++) {
        char **const block = &blocks[next_random(&seed) % BLOCKS];
        const bool large = next_random(&seed) % 64 == 0;
        const size_t size = 1 + next_random(&seed) % (large ? 1 << 20 : 1 << 10);
        free(*block);
        if (!(*block = malloc(size)))
            die("out of memory");
        for (size_t at = 0; at < size; at += PAGE)
            ((volatile char *)*block)[at] = 1;
        if (large && next_random(&seed) % 16 == 0 && user)
            subject_use(user, *block, size);
    }
    for (size_t i = 0; i < BLOCKS; i++) {
        free(blocks[i]);
        blocks[i] = NULL;
    }
    return now_ns() - start;
}

/* The round before the timed one always registers, so the allocator's memory is monitored. */
static double take_turn(size_t pair, subject *cache, bool with_gets)
{
    allocate_and_free(2 * pair, cache);
    return allocate_and_free(2 * pair + 1, with_gets ? cache : NULL);
}

static _Noreturn void run_without_cache(int partner)
{
    for (size_t pair; read(partner, &pair, sizeof pair) == sizeof pair;) {
        const double time = take_turn(pair, NULL, false);
        if (write(partner, &time, sizeof time) != sizeof time)
            break;
    }
    _exit(0);
}

static double median_percent(int partner, subject *cache, bool with_gets)
{
    float percent[PAIRS];
    for (size_t pair = 0; pair < PAIRS; pair++) {
        double plain;
        if (write(partner, &pair, sizeof pair) != sizeof pair ||
            read(partner, &plain, sizeof plain) != sizeof plain)
            die("the process without a cache has gone");
        percent[pair] = (float)(100 * (take_turn(pair, cache, with_gets) / plain - 1));
    }
    if (pins == 0)
        die("nothing was registered");
    qsort(percent, PAIRS, sizeof *percent, by_value);
    return percent[PAIRS / 2];
}

/*
 * Two CPUs can differ in speed for seconds on end, so both processes keep to one. The cache's
 * thread may still use any.
 */
static void stay_on_this_cpu(void)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    if (sched_setaffinity(0, sizeof one, &one))
        die("cannot keep to one CPU");
}

int main(int argc, char **argv)
{
    if (argc != 2 || (strcmp(argv[1], "heap") != 0 && strcmp(argv[1], "heap-gets") != 0))
        die("usage: heap | heap-gets");
    /*
     * The open allocates, so it comes before the fork, to give both processes the same heap. In the
     * child the cache monitors nothing.
     */
    subject *const cache = subject_open(0);
    stay_on_this_cpu();
    int ends[2];
    const pid_t child = socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0 ? fork() : -1;
    if (child < 0)
        die("no second process");
    close(ends[child != 0]);
    if (child == 0)
        run_without_cache(ends[1]);
    const double percent = median_percent(ends[0], cache, strcmp(argv[1], "heap-gets") == 0);
    close(ends[0]);
    waitpid(child, NULL, 0);
    return printf("%.3f\n", percent) < 0;
}
