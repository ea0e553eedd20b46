/* SPDX-License-Identifier: MIT */
/*
 * Runs the torture's threads, and checks what they get.
 *
 * The oracle is this: a thread that holds a buffer's lock knows that every release of that buffer
 * has returned. So the device must see whatever the thread stores there, through any reference that
 * was got since the last release. Gets without the lock race with releases, and try to leave a
 * stale entry behind.
 */
#include "torture.h"

#include "buffer.h"
#include "gpu.h"
#include "peer.h"
#include "support/far_pages.h"
#include "support/harness.h"
#include "support/pinned.h"

#include <errno.h>
#include <inttypes.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    THREADS = 4,
    PRIVATE_BUFFERS = 10,
    HOST_BUFFERS = PRIVATE_BUFFERS + PEER_BUFFERS,
    BUFFERS = HOST_BUFFERS + GPU_BUFFERS,
    FIXED_BUFFERS = 2,
    HANDED_OVER = 4,
    MAX_REGIONS = 20
};
enum { LONGEST_BURST = 200, LARGE_SIZE = 1 << 20, OPERATIONS_PER_CHECK = 250 };

/*
 * The first FIXED_BUFFERS never move, so a thread can get them without the lock. After the private
 * ones come those in a memfd, and those of a GPU. The second of each kind is an arena at times.
 */
struct shared_buffer {
    pthread_rwlock_t lock;
    struct buffer buffer;
    uint64_t releases;
};

struct reference {
    struct pindown_ref *ref;
    struct shared_buffer *shared;
    char *addr;
    unsigned pages;
    uint64_t releases; /* the buffer's count, at the time of the get */
};

/* The state that all threads share. */
struct world {
    const struct plan *plan;
    struct pindown_options options;
    struct device *device;
    bool hooked;
    struct peer peer;
    struct gpu gpu;
    struct pindown_arena *arenas[3]; /* only thread 0 uses these */
    struct shared_buffer buffers[BUFFERS];
    char *large; /* a mapping around buffers[0] that is large enough for coarse hints */
    struct shared_buffer reused; /* one page, which one thread unmaps and another maps again */
    bool unmapped;               /* whether that page is unmapped; reused.lock guards it */
    pthread_mutex_t handover_lock;
    struct reference handed_over[HANDED_OVER]; /* references that await any thread's put */
    _Atomic uint64_t operations, forks, opens, gets_in_bursts, by_peer, shared_hits, new_keys;
    _Atomic uint64_t gpu_releases, gpu_hits;
    atomic_bool violated;
    struct results results;
};

struct worker {
    struct world *world;
    pthread_t thread;
    unsigned id;
    uint64_t next, end; /* the numbers of the operations that are left in this round */
    struct rng rng;
};

static void verify(struct worker *self, struct device *device, const struct reference *held,
                   const char *what)
{
    struct world *const world = self->world;
    for (unsigned page = 0; page < held->pages; page++) {
        char *const own_word = held->addr + (size_t)page * (size_t)getpagesize() + 8 * self->id;
        const int seen = device_sees_new_bytes(device, held->ref, own_word, 8);
        if (seen != 1 && !atomic_exchange(&world->violated, true))
            snprintf(world->results.violation, sizeof world->results.violation,
                     "%s at %p, source %d: %s", what, (void *)own_word, held->shared->buffer.source,
                     seen ? pindown_last_error() : "the device sees other pages");
    }
}

static size_t choose_pages(struct worker *self, struct shared_buffer *shared,
                           struct reference *held)
{
    const unsigned first = random_below(&self->rng, BUFFER_PAGES);
    *held = (struct reference){
        .shared = shared,
        .addr = shared->buffer.pages + (size_t)first * (size_t)getpagesize(),
        .pages = 1 + random_below(&self->rng, BUFFER_PAGES - first),
    };
    return (size_t)held->pages * (size_t)getpagesize();
}

static struct shared_buffer *any_buffer(struct worker *self)
{
    return &self->world->buffers[random_below(&self->rng,
                                              self->world->plan->gpu ? BUFFERS : HOST_BUFFERS)];
}

/* The caller holds the buffer's lock. */
static struct reference get_and_verify(struct worker *self, struct device *device,
                                       struct shared_buffer *shared)
{
    struct reference held;
    const size_t len = choose_pages(self, shared, &held);
    held.releases = shared->releases;
    CHECK_OK(pindown_get(device->cache, held.addr, len, device->access, &held.ref));
    verify(self, device, &held, "a new reference");
    return held;
}

static struct reference get_and_verify_any(struct worker *self, struct device *device)
{
    struct shared_buffer *const shared = any_buffer(self);
    pthread_rwlock_rdlock(&shared->lock);
    const struct reference held = get_and_verify(self, device, shared);
    pthread_rwlock_unlock(&shared->lock);
    return held;
}

static void use(struct worker *self)
{
    pindown_put(get_and_verify_any(self, self->world->device).ref);
}

static void put_handed_over(struct worker *self, const struct reference *held)
{
    struct shared_buffer *const shared = held->shared;
    pthread_rwlock_rdlock(&shared->lock);
    if (shared->releases == held->releases)
        verify(self, self->world->device, held, "a held reference");
    else if ((shared < self->world->buffers + FIXED_BUFFERS || shared->buffer.source == FROM_GPU) &&
             pindown_ref_stale(held->ref) == 0)
        verify(self, self->world->device, held, "a reference that is said not to be stale");
    pthread_rwlock_unlock(&shared->lock);
    pindown_put(held->ref);
}

/* Leaves the reference for any thread to put, and puts the one that it displaces. */
static void hand_over(struct worker *self, const struct reference *mine)
{
    struct world *const world = self->world;
    struct reference *const place = &world->handed_over[random_below(&self->rng, HANDED_OVER)];
    pthread_mutex_lock(&world->handover_lock);
    const struct reference theirs = *place;
    *place = *mine;
    pthread_mutex_unlock(&world->handover_lock);
    if (theirs.ref)
        put_handed_over(self, &theirs);
}

static void get_and_hand_over(struct worker *self)
{
    const struct reference mine = get_and_verify_any(self, self->world->device);
    hand_over(self, &mine);
}

/*
 * Holds many references at once, which makes the ring of slots wrap, grow and later shrink. All but
 * one are put in random order. That one stays in its block, for another thread to put.
 */
static void burst(struct worker *self)
{
    struct device *const device = self->world->device;
    struct shared_buffer *const shared = any_buffer(self);
    pthread_rwlock_rdlock(&shared->lock);
    struct reference held = get_and_verify(self, device, shared);
    pindown_put(held.ref);
    /* Hits take no lock, so after a pause they can run in the middle of another thread's scan. */
    usleep(1);
    struct pindown_ref *refs[LONGEST_BURST] = {NULL};
    const size_t len = (size_t)held.pages * (size_t)getpagesize();
    const unsigned wanted =
        1 + random_below(&self->rng, random_below(&self->rng, 16) ? 64 : LONGEST_BURST);
    unsigned count = 0;
    /* Stop if the registration changes: to hold many could reach the limit on regions. */
    for (; count < wanted && (!count || refs[count - 1]->handle == refs[0]->handle); count++)
        CHECK_OK(pindown_get(device->cache, held.addr, len, device->access, &refs[count]));
    pthread_rwlock_unlock(&shared->lock);
    atomic_fetch_add_explicit(&self->world->gets_in_bursts, count, memory_order_relaxed);
    while (count > 1) {
        struct pindown_ref **const chosen = &refs[random_below(&self->rng, count)];
        pindown_put(*chosen);
        *chosen = refs[--count];
    }
    held.ref = refs[0];
    hand_over(self, &held);
}

/* Only one thread pins it, and only once at a time, to stay within a user's RLIMIT_MEMLOCK. */
static void register_large(struct worker *self)
{
    struct device *const device = self->world->device;
    struct pindown_ref *ref;
    if (self->id > 0 || pinned_stats(device).bytes_pinned >= LARGE_SIZE)
        return;
    CHECK_OK(pindown_get(device->cache, self->world->large, LARGE_SIZE, device->access, &ref));
    pindown_put(ref);
}

static void get_unlocked(struct worker *self)
{
    struct device *const device = self->world->device;
    struct reference held;
    const size_t len =
        choose_pages(self, &self->world->buffers[random_below(&self->rng, FIXED_BUFFERS)], &held);
    CHECK_OK(pindown_get(device->cache, held.addr, len, device->access, &held.ref));
    pindown_put(held.ref);
}

/*
 * Races with the peer's punches, in the buffers that it never truncates. An entry with other rights
 * maps new pages in the witness beside the older entry.
 */
static void get_shared_unlocked(struct worker *self)
{
    struct world *const world = self->world;
    struct reference held;
    const size_t len = choose_pages(
        self, &world->buffers[PRIVATE_BUFFERS + random_below(&self->rng, PEER_BUFFERS - 1)], &held);
    struct pindown_request req = {sizeof req, held.addr, len, 0, PINDOWN_REQUEST_LOOKUP};
    if (pindown_get_ex(world->device->cache, &req, &held.ref) == 0)
        world->shared_hits++;
    pindown_put(held.ref);
    req.access = random_below(&self->rng, 2) ? PINDOWN_REMOTE_READ : 0;
    req.flags = req.access ? PINDOWN_REQUEST_SHARED : 0;
    CHECK_OK(pindown_get_ex(world->device->cache, &req, &held.ref));
    pindown_put(held.ref);
}

static void get_gpu_unlocked(struct worker *self)
{
    struct world *const world = self->world;
    if (!world->plan->gpu)
        return;
    struct reference held;
    const size_t len = choose_pages(
        self, &world->buffers[HOST_BUFFERS + random_below(&self->rng, GPU_BUFFERS)], &held);
    const struct pindown_request req = {sizeof req, held.addr, len, 0, PINDOWN_REQUEST_LOOKUP};
    if (pindown_get_ex(world->device->cache, &req, &held.ref) == 0)
        world->gpu_hits++;
    else
        CHECK_OK(pindown_get(world->device->cache, held.addr, len, 0, &held.ref));
    pindown_put(held.ref);
}

static void count_new_key(void *world, const struct pindown_ref *ref)
{
    CHECK(ref != NULL);
    ((struct world *)world)->new_keys++;
}

static void add_or_remove_arena(struct worker *self)
{
    struct world *const world = self->world;
    static const size_t firsts[] = {0, PRIVATE_BUFFERS, HOST_BUFFERS};
    const unsigned which = random_below(&self->rng, world->plan->gpu ? 3 : 2);
    struct pindown_arena **const arena = &world->arenas[which];
    const struct pindown_request req = {sizeof req, world->buffers[firsts[which] + 1].buffer.pages,
                                        BUFFER_PAGES * (size_t)getpagesize(), PINDOWN_REMOTE_WRITE,
                                        0};
    if (self->id > 0)
        return;
    if (*arena) {
        CHECK_OK(pindown_arena_remove(*arena));
        *arena = NULL;
        return;
    }
    CHECK_OK(pindown_arena_add(world->device->cache, &req, arena));
    CHECK_OK(pindown_arena_notify(*arena, count_new_key, world));
}

/* No monitor can order a get against a discard that no hook sees, so those are left out here. */
static void release_in_place(struct worker *self, struct buffer *buffer)
{
    if (self->world->hooked && random_below(&self->rng, 4)) {
        struct rng through_libc = {.state = test_random(&self->rng.state)};
        buffer_discard(buffer, &through_libc);
    } else {
        buffer_map_over(buffer, &self->rng);
    }
}

static void release(struct worker *self)
{
    struct shared_buffer *const shared = any_buffer(self);
    pthread_rwlock_wrlock(&shared->lock);
    shared->releases++;
    self->world->gpu_releases += shared->buffer.source == FROM_GPU;
    if (shared->buffer.source == FROM_GPU)
        gpu_release(&self->world->gpu, shared->buffer.pages, &self->rng);
    else if (shared->buffer.source == FROM_PEER)
        self->world->by_peer += peer_release(&self->world->peer, shared->buffer.pages, &self->rng);
    else if (shared < self->world->buffers + FIXED_BUFFERS)
        release_in_place(self, &shared->buffer);
    else
        buffer_release(&shared->buffer, &self->rng);
    if (random_below(&self->rng, 2))
        pindown_put(get_and_verify(self, self->world->device, shared).ref);
    pthread_rwlock_unlock(&shared->lock);
}

/* One thread can map the page again while another's unmap is in progress. It must be fresh. */
static void reuse_address(struct worker *self)
{
    struct world *const world = self->world;
    struct reference held = {
        .shared = &world->reused, .addr = world->reused.buffer.pages, .pages = 1};
    struct device *const device = world->device;
    if (random_below(&self->rng, 2)) {
        const int error = pindown_get(device->cache, held.addr, 1, device->access, &held.ref);
        CHECK(error == 0 || error == -EFAULT);
        pindown_put(held.ref);
        return;
    }
    pthread_rwlock_wrlock(&held.shared->lock);
    const bool must_unmap = !world->unmapped;
    world->unmapped = must_unmap || !page_map_if_free(held.addr, &self->rng);
    /* The page is not always used, so that some unmaps find nothing registered. */
    if (!world->unmapped && random_below(&self->rng, 3)) {
        CHECK_OK(pindown_get(device->cache, held.addr, 1, device->access, &held.ref));
        verify(self, device, &held, "a reference to a page that was mapped again");
        pindown_put(held.ref);
    }
    pthread_rwlock_unlock(&held.shared->lock);
    if (must_unmap)
        page_unmap(held.addr, &self->rng);
}

static void invalidate(struct worker *self)
{
    struct shared_buffer *const shared = any_buffer(self);
    pthread_rwlock_rdlock(&shared->lock);
    CHECK_OK(pindown_invalidate(self->world->device->cache, shared->buffer.pages, 1));
    pthread_rwlock_unlock(&shared->lock);
}

static void trim(struct worker *self)
{
    CHECK_OK(pindown_trim(self->world->device->cache));
}

static struct device *open_device(struct world *world)
{
    struct device *const device = pinned_open_with(&world->options);
    if (world->plan->gpu)
        CHECK_OK(pindown_adapter_add(device->cache, &gpu_adapter, &world->gpu));
    return device;
}

static void use_another_cache(struct worker *self)
{
    struct device *const device = open_device(self->world);
    for (int i = 0; i < 8; i++)
        pindown_put(get_and_verify_any(self, device).ref);
    pinned_close(device);
    self->world->opens++;
}

enum { STATUS_STALE = 2 };

static int in_child(struct worker *self)
{
    struct buffer buffer;
    struct pindown_ref *ref;
    buffer_make(&buffer, FROM_MMAP, &self->rng);
    CHECK_EQ(pindown_get(self->world->device->cache, buffer.pages, 8, 0, &ref), -ECHILD);
    struct device *const device = pinned_open_with(&self->world->options);
    for (int i = 0; i < 4; i++) {
        if (!pinned_use(device, buffer.pages, BUFFER_PAGES * (size_t)getpagesize()))
            return STATUS_STALE;
        buffer_map_over(&buffer, &self->rng);
    }
    pinned_close(device);
    return EXIT_SUCCESS;
}

/* A sanitizer's allocator can be left locked in the child of a process with busy threads. */
size_t __sanitizer_get_heap_size(void) __attribute__((weak));

static void fork_and_use(struct worker *self)
{
    if (__sanitizer_get_heap_size)
        return;
    const pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0)
        _exit(in_child(self));
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    struct world *const world = self->world;
    if (!WIFEXITED(status) || WEXITSTATUS(status) != STATUS_STALE)
        CHECK_EQ(status, 0);
    else if (!atomic_exchange(&world->violated, true))
        snprintf(world->results.violation, sizeof world->results.violation,
                 "a new reference in a forked child: the device sees other pages");
    world->forks++;
}

static void operate(struct worker *self)
{
    static const struct {
        void (*run)(struct worker *self);
        unsigned weight; /* in 2,000; use() takes the rest */
    } operations[] = {
        {release, 400},
        {reuse_address, 400},
        {get_unlocked, 250},
        {get_and_hand_over, 200},
        {invalidate, 20},
        {trim, 10},
        {use_another_cache, 4},
        {fork_and_use, 1},
        {burst, 100},
        {register_large, 40},
        {get_shared_unlocked, 100},
        {get_gpu_unlocked, 100},
        {add_or_remove_arena, 20},
        {use, 2000},
    };
    unsigned draw = random_below(&self->rng, 2000);
    size_t i = 0;
    while (draw >= operations[i].weight)
        draw -= operations[i++].weight;
    operations[i].run(self);
}

static void *work(void *arg)
{
    struct worker *const self = arg;
    struct world *const world = self->world;
    for (; self->next < self->end && !world->violated; self->next += THREADS) {
        operate(self);
        /* This is relaxed, so as not to order the threads and hide a race from ThreadSanitizer. */
        atomic_fetch_add_explicit(&world->operations, 1, memory_order_relaxed);
    }
    return NULL;
}

/* The checker needs the library at rest, so a run with one has many rounds of new threads. */
static void run_rounds(struct world *world, struct worker workers[THREADS])
{
    const struct plan *const plan = world->plan;
    const uint64_t round = plan->check ? OPERATIONS_PER_CHECK : plan->operations;
    for (uint64_t done = 0; done < plan->operations && !world->violated; done += round) {
        for (unsigned i = 0; i < THREADS; i++) {
            workers[i].end = done + round < plan->operations ? done + round : plan->operations;
            CHECK_EQ(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
        }
        for (unsigned i = 0; i < THREADS; i++)
            pthread_join(workers[i].thread, NULL);
        const char *const broken = plan->check ? plan->check() : NULL;
        if (broken && !atomic_exchange(&world->violated, true))
            snprintf(world->results.violation, sizeof world->results.violation,
                     "an invariant does not hold: %s", broken);
    }
}

static void set_up(struct world *world, struct rng *rng)
{
#ifdef __GLIBC__
    mallopt(M_MMAP_THRESHOLD, 3 * BUFFER_PAGES * getpagesize());
    mallopt(M_TRIM_THRESHOLD, 0);
    mallopt(M_TOP_PAD, 0);
#endif
    peer_start(&world->peer);
    gpu_start(&world->gpu);
    world->gpu.one_id = world->plan->gpu == WITH_FAULTY_GPU;
    world->device = open_device(world);
    struct pindown_monitor_info info = {.size = sizeof info};
    CHECK_OK(pindown_describe(world->device->cache, &info));
    if (info.monitor != world->plan->monitor)
        test_skip("%s", info.why);
    world->hooked = info.uses & PINDOWN_USES_HOOKS;
    pthread_rwlock_init(&world->reused.lock, NULL);
    world->reused.buffer.pages = reserve_far_pages(3 * (size_t)getpagesize()) + getpagesize();
    world->unmapped = true;
    page_unmap(world->reused.buffer.pages, rng);
    for (struct shared_buffer *shared = world->buffers; shared < world->buffers + BUFFERS;
         shared++) {
        pthread_rwlock_init(&shared->lock, NULL);
        const ptrdiff_t in_file = shared - world->buffers - PRIVATE_BUFFERS;
        if (in_file < 0)
            buffer_make(&shared->buffer, FROM_MMAP, rng);
        else if (in_file >= PEER_BUFFERS)
            shared->buffer = (struct buffer){world->gpu.pages + (in_file - PEER_BUFFERS) *
                                                                    BUFFER_PAGES * getpagesize(),
                                             FROM_GPU, NULL};
        else
            shared->buffer = (struct buffer){
                world->peer.pages + in_file * BUFFER_PAGES * getpagesize(), FROM_PEER, NULL};
    }
    world->large =
        mmap(NULL, LARGE_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(world->large != MAP_FAILED);
    buffer_free(&world->buffers[0].buffer, rng);
    world->buffers[0].buffer.pages = world->large + LARGE_SIZE / 2;
}

static void tear_down(struct world *world, struct rng *rng)
{
    for (size_t i = 0; i < HANDED_OVER; i++)
        pindown_put(world->handed_over[i].ref);
    for (size_t i = 0; i < 3; i++)
        CHECK_OK(pindown_arena_remove(world->arenas[i]));
    for (size_t i = 0; i < PRIVATE_BUFFERS; i++)
        buffer_free(&world->buffers[i].buffer, rng);
    CHECK_OK(pindown_trim(world->device->cache));
    const struct pindown_stats stats = pinned_stats(world->device);
    if (stats.regions || stats.bytes_pinned || stats.pins != stats.unpins)
        snprintf(world->results.violation, sizeof world->results.violation,
                 "%" PRIu64 " registrations are left over", stats.regions);
    else
        pinned_close(world->device);
}

struct results torture(const struct plan *plan)
{
    struct world world = {
        .plan = plan,
        .options = {.size = sizeof world.options,
                    .max_regions = plan->expects_leaks ? 0 : MAX_REGIONS,
                    .monitor = plan->monitor,
                    .shared = plan->shared},
        .handover_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    struct rng rng = {.state = plan->seed};
    set_up(&world, &rng);

    struct worker workers[THREADS];
    for (unsigned i = 0; i < THREADS; i++)
        workers[i] = (struct worker){&world, .id = i, .next = i,
                                     .rng = {test_random(&rng.state), plan->raw}};
    run_rounds(&world, workers);

    const struct pindown_stats stats = pinned_stats(world.device);
    world.results.operations = world.operations;
    /* The bursts' hits do not count: they are so many that they would hide a lack of others. */
    world.results.hits = stats.hits > world.gets_in_bursts ? stats.hits - world.gets_in_bursts : 0;
    world.results.invalidations = stats.invalidations;
    world.results.evictions = stats.evictions;
    world.results.forks = world.forks;
    world.results.opens = world.opens;
    world.results.by_peer = world.by_peer;
    world.results.shared_hits = world.shared_hits;
    world.results.new_keys = world.new_keys;
    world.results.gpu_releases = world.gpu_releases;
    world.results.gpu_hits = world.gpu_hits;
    peer_stop(&world.peer);
    if (!world.violated)
        tear_down(&world, &rng);
    return world.results;
}

static uint64_t setting(const char *name, uint64_t otherwise)
{
    const char *const text = getenv(name);
    char *end = NULL;
    const uint64_t value = text ? strtoull(text, &end, 10) : otherwise;
    if (text && (end == text || *end))
        FAIL("%s must be a whole number", name);
    return value;
}

uint64_t torture_seed(void)
{
    return setting("TORTURE_SEED", 1);
}

const char *const torture_plan_names[] = {
    "auto-raw-unmaps", "auto-raw-maps", "strict", "userfaultfd", "memhooks", NULL,
};

void torture_must_pass(int index, uint64_t operations, checker *check)
{
    static const struct plan plans[] = {
        {.monitor = PINDOWN_MONITOR_AUTO, .raw = RAW_UNMAP | RAW_DISCARD},
        {.monitor = PINDOWN_MONITOR_AUTO, .raw = RAW_MAP | RAW_DISCARD, .gpu = WITH_GPU},
        {.monitor = PINDOWN_MONITOR_STRICT, .raw = RAW_ALL},
        {.monitor = PINDOWN_MONITOR_USERFAULTFD, .raw = RAW_ALL, .gpu = WITH_GPU},
        {.monitor = PINDOWN_MONITOR_MEMHOOKS, .raw = RAW_MAP},
    };
    struct plan plan = plans[index];
    plan.operations = setting("TORTURE_OPERATIONS", operations);
    plan.seed = torture_seed();
    plan.check = check;
    const struct results found = torture(&plan);
    printf("    seed %" PRIu64 ": %" PRIu64 " operations, %" PRIu64 " hits, %" PRIu64
           " invalidations, %" PRIu64 " evictions, %" PRIu64 " forks, %" PRIu64 " opens\n",
           plan.seed, found.operations, found.hits, found.invalidations, found.evictions,
           found.forks, found.opens);
    printf("    %" PRIu64 " releases by another process, %" PRIu64 " on a GPU, %" PRIu64
           " new keys of arenas\n",
           found.by_peer, found.gpu_releases, found.new_keys);
    if (found.violation[0])
        FAIL("%s", found.violation);
    CHECK_OP(found.hits, >, found.operations / 20);
    CHECK_OP(found.invalidations, >, found.operations / 100);
    CHECK_OP(found.evictions, >, 0);
    CHECK_OP(found.by_peer, >, found.operations / 100);
    CHECK_OP(found.new_keys, >, 0);
    if (plan.gpu)
        CHECK(found.gpu_releases > found.operations / 100 &&
              found.gpu_hits > found.operations / 200);
    /* With no hooks, shared memory is cached only from Linux 6.11 on. */
    if (plan.monitor != PINDOWN_MONITOR_USERFAULTFD)
        CHECK_OP(found.shared_hits, >, found.operations / 200);
}
