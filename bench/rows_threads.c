/* SPDX-License-Identifier: MIT */
/* Hits while another thread uses the cache too. */
#include <pthread.h>

#include "rows.h"

struct team {
    subject *cache;
    char *memory;
    _Atomic bool stop;
    pthread_barrier_t barrier;
    size_t rounds;
};

/* So many that the time spent at the barriers does not show. */
enum { TEAM_HITS = 1 << 21 };

static double hit_in_step(struct team *team)
{
    subject *const cache = team->cache;
    char *const memory = team->memory;
    double best = 0;
    for (size_t round = 0; round < team->rounds; round++) {
        pthread_barrier_wait(&team->barrier);
        const double start = now_ns();
        for (size_t i = 0; i < TEAM_HITS; i++)
            subject_use(cache, memory, REGION);
        pthread_barrier_wait(&team->barrier);
        keep_least(&best, start, TEAM_HITS);
    }
    return best;
}

static void *teammate(void *team)
{
    hit_in_step(team);
    return NULL;
}

/* Nanoseconds of wall time for each hit of any thread. */
static double hit_with_threads(unsigned threads, size_t rounds)
{
    struct team team = {.cache = subject_open(0), .memory = map(REGION), .rounds = rounds};
    fill(team.cache, team.memory, 1);
    pthread_barrier_init(&team.barrier, NULL, threads);
    pthread_t other;
    if (threads == 2 && pthread_create(&other, NULL, teammate, &team))
        die("no second thread");
    const double best = hit_in_step(&team);
    if (threads == 2)
        pthread_join(other, NULL);
    expect_pins(1);
    subject_expect_fast_hits(team.cache, 0);
    return best / threads;
}

double one_thread(size_t rounds)
{
    return hit_with_threads(1, rounds);
}

double two_threads(size_t rounds)
{
    return hit_with_threads(2, rounds);
}

enum { QUEUE = 1024, BATCH = 64, SPINS = 256 };

/*
 * Carries references from a thread that posts to one that polls for completions. Each thread
 * publishes its count once for each batch.
 */
struct queue {
    subject *cache;
    size_t total;
    _Alignas(128) _Atomic size_t got;
    _Alignas(128) _Atomic size_t put;
    _Alignas(128) subject_ref *refs[QUEUE];
};

/* Acquire, paired with the other thread's store of the count. */
static size_t await_count(_Atomic size_t *count, size_t least)
{
    size_t seen;
    for (unsigned spin = 1; (seen = atomic_load_explicit(count, memory_order_acquire)) < least;)
        if (spin++ % SPINS == 0)
            sched_yield();
    return seen;
}

static void *put_all(void *arg)
{
    struct queue *const queue = arg;
    subject *const cache = queue->cache;
    for (size_t done = 0, got = 0; done < queue->total; done += BATCH) {
        if (got == done)
            got = await_count(&queue->got, done + BATCH);
        subject_ref **const batch = &queue->refs[done % QUEUE];
        for (size_t i = 0; i < BATCH; i++)
            subject_put(cache, batch[i]);
        atomic_store_explicit(&queue->put, done + BATCH, memory_order_release);
    }
    return NULL;
}

double hand_over(size_t rounds)
{
    static struct queue queue;
    subject *const cache = queue.cache = subject_open(0);
    char *const memory = map(BATCH * STRIDE);
    fill(cache, memory, BATCH);
    queue.total = rounds * PICKS;
    pthread_t other;
    if (pthread_create(&other, NULL, put_all, &queue))
        die("no second thread");
    double best = 0;
    for (size_t done = 0, put = 0; done < queue.total;) {
        const double start = now_ns();
        for (const size_t end = done + PICKS; done < end; done += BATCH) {
            if (done - put == QUEUE)
                put = await_count(&queue.put, put + BATCH);
            subject_ref **const batch = &queue.refs[done % QUEUE];
            for (size_t i = 0; i < BATCH; i++)
                subject_get(cache, memory + i * STRIDE, REGION, &batch[i]);
            atomic_store_explicit(&queue.got, done + BATCH, memory_order_release);
        }
        await_count(&queue.put, done);
        keep_least(&best, start, PICKS);
    }
    pthread_join(other, NULL);
    expect_pins(BATCH);
    subject_expect_fast_hits(cache, 0);
    return best;
}

static void *churn(void *arg)
{
    enum { BUFFERS = 128 };
    struct team *const team = arg;
    while (!team->stop) {
        char *const memory = map(BUFFERS * STRIDE);
        fill(team->cache, memory, BUFFERS);
        munmap(memory, BUFFERS * STRIDE);
    }
    return NULL;
}

/* Each sample includes one reading of the clock. */
double tail(size_t rounds)
{
    static float samples[4 * PICKS];
    const size_t count = sizeof samples / sizeof *samples;
    (void)rounds;
    struct team team = {.cache = subject_open(64), .memory = map_apart(REGION)};
    pthread_t other;
    if (pthread_create(&other, NULL, churn, &team))
        die("no second thread");
    while (pins < 1000)
        sched_yield();
    const size_t pins_before = pins;
    double last = now_ns();
    for (size_t i = 0; i < count; i++) {
        subject_use(team.cache, team.memory, REGION);
        const double time = now_ns();
        samples[i] = (float)(time - last);
        last = time;
    }
    team.stop = true;
    pthread_join(other, NULL);
    if (pins == pins_before)
        die("the other thread made no miss");
    subject_close(team.cache);
    qsort(samples, count, sizeof *samples, by_value);
    return samples[count - count / 1000];
}
