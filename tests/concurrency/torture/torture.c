/* SPDX-License-Identifier: MIT */
/*
 * The oracle: a thread that holds a slot's lock knows that every release of that buffer has
 * returned. So whatever it stores there, the device must see through a reference got since the last
 * release. Gets without the lock race with releases, and try to leave a bad entry behind.
 */
#include "torture.h"

#include "buffer.h"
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

enum { THREADS = 4, SLOTS = 10, FIXED_SLOTS = 2, PARKED = 4, MAX_REGIONS = 16 };
enum { LONGEST_BURST = 200, POOL = 1 << 20, OPERATIONS_PER_CHECK = 250 };

/* The first FIXED_SLOTS never move, so they can be asked for without the lock. */
struct slot {
    pthread_rwlock_t lock;
    struct buffer buffer;
    uint64_t releases;
};

struct holding {
    struct pindown_ref *ref;
    struct slot *slot;
    char *addr;
    unsigned pages;
    uint64_t releases; /* the slot's, at the get */
};

struct world {
    const struct plan *plan;
    struct pindown_options options;
    struct device *device;
    bool hooked;
    struct slot slots[SLOTS];
    char *pool;            /* around the buffer of slots[0], and large enough for coarse hints */
    struct slot contested; /* one page, which one thread unmaps and another maps again */
    bool vacated;          /* contested.lock */
    pthread_mutex_t parking_lock;
    struct holding parked[PARKED]; /* references that wait for another thread's put */
    _Atomic uint64_t operations, forks, opens, gets_in_bursts;
    atomic_bool violated;
    struct findings findings;
};

struct worker {
    struct world *world;
    pthread_t thread;
    unsigned id;
    uint64_t next, end; /* the numbers of the operations that are left in this round */
    struct dice dice;
};

static void judge(struct worker *self, struct device *device, const struct holding *held,
                  const char *what)
{
    struct world *const world = self->world;
    for (unsigned page = 0; page < held->pages; page++) {
        char *const own_word = held->addr + (size_t)page * (size_t)getpagesize() + 8 * self->id;
        const int seen = device_sees_new_bytes(device, held->ref, own_word, 8);
        if (seen != 1 && !atomic_exchange(&world->violated, true))
            snprintf(world->findings.violation, sizeof world->findings.violation,
                     "%s at %p, source %d: %s", what, (void *)own_word, held->slot->buffer.source,
                     seen ? pindown_last_error() : "the device sees other pages");
    }
}

static size_t choose_pages(struct worker *self, struct slot *slot, struct holding *held)
{
    const unsigned first = roll(&self->dice, BUFFER_PAGES);
    *held = (struct holding){
        .slot = slot,
        .addr = slot->buffer.pages + (size_t)first * (size_t)getpagesize(),
        .pages = 1 + roll(&self->dice, BUFFER_PAGES - first),
    };
    return (size_t)held->pages * (size_t)getpagesize();
}

static struct slot *any_slot(struct worker *self)
{
    return &self->world->slots[roll(&self->dice, SLOTS)];
}

/* The caller holds the slot's lock. */
static struct holding take(struct worker *self, struct device *device, struct slot *slot)
{
    struct holding held;
    const size_t len = choose_pages(self, slot, &held);
    held.releases = slot->releases;
    CHECK_OK(pindown_get(device->cache, held.addr, len, device->access, &held.ref));
    judge(self, device, &held, "a new reference");
    return held;
}

static struct holding take_any(struct worker *self, struct device *device)
{
    struct slot *const slot = any_slot(self);
    pthread_rwlock_rdlock(&slot->lock);
    const struct holding held = take(self, device, slot);
    pthread_rwlock_unlock(&slot->lock);
    return held;
}

static void use(struct worker *self)
{
    pindown_put(take_any(self, self->world->device).ref);
}

static void put_parked(struct worker *self, const struct holding *held)
{
    struct slot *const slot = held->slot;
    pthread_rwlock_rdlock(&slot->lock);
    if (slot->releases == held->releases)
        judge(self, self->world->device, held, "a held reference");
    else if (slot < self->world->slots + FIXED_SLOTS && pindown_ref_stale(held->ref) == 0)
        judge(self, self->world->device, held, "a reference that is said not to be stale");
    pthread_rwlock_unlock(&slot->lock);
    pindown_put(held->ref);
}

static void park(struct worker *self, const struct holding *mine)
{
    struct world *const world = self->world;
    struct holding *const place = &world->parked[roll(&self->dice, PARKED)];
    pthread_mutex_lock(&world->parking_lock);
    const struct holding theirs = *place;
    *place = *mine;
    pthread_mutex_unlock(&world->parking_lock);
    if (theirs.ref)
        put_parked(self, &theirs);
}

static void hand_over(struct worker *self)
{
    const struct holding mine = take_any(self, self->world->device);
    park(self, &mine);
}

/*
 * Many references at once, which make the ring of slots wrap, grow and later shrink. They are put
 * in random order, but for one, which stays behind in its block for another thread.
 */
static void burst(struct worker *self)
{
    struct device *const device = self->world->device;
    struct slot *const slot = any_slot(self);
    pthread_rwlock_rdlock(&slot->lock);
    struct holding held = take(self, device, slot);
    pindown_put(held.ref);
    /* Hits need no lock, so after a pause they can fall into the midst of another thread's scan. */
    usleep(1);
    struct pindown_ref *refs[LONGEST_BURST] = {NULL};
    const size_t len = (size_t)held.pages * (size_t)getpagesize();
    const unsigned wanted = 1 + roll(&self->dice, roll(&self->dice, 16) ? 64 : LONGEST_BURST);
    unsigned count = 0;
    /* No further once the registration changes, or the limit on regions could be reached. */
    for (; count < wanted && (!count || refs[count - 1]->handle == refs[0]->handle); count++)
        CHECK_OK(pindown_get(device->cache, held.addr, len, device->access, &refs[count]));
    pthread_rwlock_unlock(&slot->lock);
    atomic_fetch_add_explicit(&self->world->gets_in_bursts, count, memory_order_relaxed);
    while (count > 1) {
        struct pindown_ref **const chosen = &refs[roll(&self->dice, count)];
        pindown_put(*chosen);
        *chosen = refs[--count];
    }
    held.ref = refs[0];
    park(self, &held);
}

/* One at a time, and by one thread, to stay within an ordinary user's RLIMIT_MEMLOCK. */
static void register_pool(struct worker *self)
{
    struct device *const device = self->world->device;
    struct pindown_ref *ref;
    if (self->id > 0 || pinned_stats(device).bytes_pinned >= POOL)
        return;
    CHECK_OK(pindown_get(device->cache, self->world->pool, POOL, device->access, &ref));
    pindown_put(ref);
}

static void get_unlocked(struct worker *self)
{
    struct device *const device = self->world->device;
    struct holding held;
    const size_t len =
        choose_pages(self, &self->world->slots[roll(&self->dice, FIXED_SLOTS)], &held);
    CHECK_OK(pindown_get(device->cache, held.addr, len, device->access, &held.ref));
    pindown_put(held.ref);
}

/* No monitor can order a get against a discard that no hook sees, so those are left out here. */
static void release_in_place(struct worker *self, struct buffer *buffer)
{
    if (self->world->hooked && roll(&self->dice, 4)) {
        struct dice through_libc = {.state = test_random(&self->dice.state)};
        buffer_discard(buffer, &through_libc);
    } else {
        buffer_map_over(buffer, &self->dice);
    }
}

static void release(struct worker *self)
{
    struct slot *const slot = any_slot(self);
    pthread_rwlock_wrlock(&slot->lock);
    slot->releases++;
    if (slot < self->world->slots + FIXED_SLOTS)
        release_in_place(self, &slot->buffer);
    else
        buffer_release(&slot->buffer, &self->dice);
    if (roll(&self->dice, 2))
        pindown_put(take(self, self->world->device, slot).ref);
    pthread_rwlock_unlock(&slot->lock);
}

/* The page can be mapped again, and must be right, while the call that unmapped it still runs. */
static void contest(struct worker *self)
{
    struct world *const world = self->world;
    struct holding held = {
        .slot = &world->contested, .addr = world->contested.buffer.pages, .pages = 1};
    struct device *const device = world->device;
    if (roll(&self->dice, 2)) {
        const int error = pindown_get(device->cache, held.addr, 1, device->access, &held.ref);
        CHECK(error == 0 || error == -EFAULT);
        pindown_put(held.ref);
        return;
    }
    pthread_rwlock_wrlock(&held.slot->lock);
    const bool mine_to_vacate = !world->vacated;
    world->vacated = mine_to_vacate || !page_refill(held.addr, &self->dice);
    /* Not always, so that some unmaps find nothing registered. */
    if (!world->vacated && roll(&self->dice, 3)) {
        CHECK_OK(pindown_get(device->cache, held.addr, 1, device->access, &held.ref));
        judge(self, device, &held, "a reference to a page that was handed out anew");
        pindown_put(held.ref);
    }
    pthread_rwlock_unlock(&held.slot->lock);
    if (mine_to_vacate)
        page_vacate(held.addr, &self->dice);
}

static void invalidate(struct worker *self)
{
    struct slot *const slot = any_slot(self);
    pthread_rwlock_rdlock(&slot->lock);
    CHECK_OK(pindown_invalidate(self->world->device->cache, slot->buffer.pages, 1));
    pthread_rwlock_unlock(&slot->lock);
}

static void trim(struct worker *self)
{
    CHECK_OK(pindown_trim(self->world->device->cache));
}

static void use_another_cache(struct worker *self)
{
    struct device *const device = pinned_open_with(&self->world->options);
    for (int i = 0; i < 8; i++)
        pindown_put(take_any(self, device).ref);
    pinned_close(device);
    self->world->opens++;
}

enum { STATUS_STALE = 2 };

static int in_child(struct worker *self)
{
    struct buffer buffer;
    struct pindown_ref *ref;
    buffer_make(&buffer, FROM_MMAP, &self->dice);
    CHECK_EQ(pindown_get(self->world->device->cache, buffer.pages, 8, 0, &ref), -ECHILD);
    struct device *const device = pinned_open_with(&self->world->options);
    for (int i = 0; i < 4; i++) {
        if (!pinned_use(device, buffer.pages, BUFFER_PAGES * (size_t)getpagesize()))
            return STATUS_STALE;
        buffer_map_over(&buffer, &self->dice);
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
        snprintf(world->findings.violation, sizeof world->findings.violation,
                 "a new reference in a forked child: the device sees other pages");
    world->forks++;
}

static void operate(struct worker *self)
{
    static const struct {
        void (*run)(struct worker *self);
        unsigned weight; /* in 2,000; use() takes the rest */
    } operations[] = {
        {release, 400},         {contest, 400},    {get_unlocked, 250},
        {hand_over, 200},       {invalidate, 20},  {trim, 10},
        {use_another_cache, 4}, {fork_and_use, 1}, {burst, 100},
        {register_pool, 40},    {use, 2000},
    };
    unsigned lot = roll(&self->dice, 2000);
    size_t i = 0;
    while (lot >= operations[i].weight)
        lot -= operations[i++].weight;
    operations[i].run(self);
}

static void *work(void *arg)
{
    struct worker *const self = arg;
    struct world *const world = self->world;
    for (; self->next < self->end && !world->violated; self->next += THREADS) {
        operate(self);
        /* Relaxed, so as not to order the threads and hide a race from ThreadSanitizer. */
        atomic_fetch_add_explicit(&world->operations, 1, memory_order_relaxed);
    }
    return NULL;
}

/* The checker needs the library at rest, so a run with one has many rounds, each with new threads.
 */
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
            snprintf(world->findings.violation, sizeof world->findings.violation,
                     "an invariant does not hold: %s", broken);
    }
}

static void build(struct world *world, struct dice *dice)
{
#ifdef __GLIBC__
    mallopt(M_MMAP_THRESHOLD, 3 * BUFFER_PAGES * getpagesize());
    mallopt(M_TRIM_THRESHOLD, 0);
    mallopt(M_TOP_PAD, 0);
#endif
    world->device = pinned_open_with(&world->options);
    struct pindown_monitor_info info = {.size = sizeof info};
    CHECK_OK(pindown_describe(world->device->cache, &info));
    if (info.monitor != world->plan->monitor)
        test_skip("%s", info.why);
    world->hooked = info.uses & PINDOWN_USES_HOOKS;
    pthread_rwlock_init(&world->contested.lock, NULL);
    world->contested.buffer.pages = reserve_far_pages(3 * (size_t)getpagesize()) + getpagesize();
    world->vacated = true;
    page_vacate(world->contested.buffer.pages, dice);
    for (struct slot *slot = world->slots; slot < world->slots + SLOTS; slot++) {
        pthread_rwlock_init(&slot->lock, NULL);
        buffer_make(&slot->buffer, FROM_MMAP, dice);
    }
    world->pool = mmap(NULL, POOL, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(world->pool != MAP_FAILED);
    buffer_free(&world->slots[0].buffer, dice);
    world->slots[0].buffer.pages = world->pool + POOL / 2;
}

static void clear_away(struct world *world, struct dice *dice)
{
    for (size_t i = 0; i < PARKED; i++)
        pindown_put(world->parked[i].ref);
    for (size_t i = 0; i < SLOTS; i++)
        buffer_free(&world->slots[i].buffer, dice);
    CHECK_OK(pindown_trim(world->device->cache));
    const struct pindown_stats stats = pinned_stats(world->device);
    if (stats.regions || stats.bytes_pinned || stats.pins != stats.unpins)
        snprintf(world->findings.violation, sizeof world->findings.violation,
                 "%" PRIu64 " registrations are left over", stats.regions);
    else
        pinned_close(world->device);
}

struct findings torture(const struct plan *plan)
{
    struct world world = {
        .plan = plan,
        .options = {.size = sizeof world.options,
                    .max_regions = plan->expects_leaks ? 0 : MAX_REGIONS,
                    .monitor = plan->monitor},
        .parking_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    struct dice dice = {.state = plan->seed};
    build(&world, &dice);

    struct worker workers[THREADS];
    for (unsigned i = 0; i < THREADS; i++)
        workers[i] = (struct worker){&world, .id = i, .next = i,
                                     .dice = {test_random(&dice.state), plan->raw}};
    run_rounds(&world, workers);

    const struct pindown_stats stats = pinned_stats(world.device);
    world.findings.operations = world.operations;
    /* Those of the bursts are so many that they would hide a lack of others. */
    world.findings.hits = stats.hits > world.gets_in_bursts ? stats.hits - world.gets_in_bursts : 0;
    world.findings.invalidations = stats.invalidations;
    world.findings.evictions = stats.evictions;
    world.findings.forks = world.forks;
    world.findings.opens = world.opens;
    if (!world.violated)
        clear_away(&world, &dice);
    return world.findings;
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
        {.monitor = PINDOWN_MONITOR_AUTO, .raw = RAW_MAP | RAW_DISCARD},
        {.monitor = PINDOWN_MONITOR_STRICT, .raw = RAW_ALL},
        {.monitor = PINDOWN_MONITOR_USERFAULTFD, .raw = RAW_ALL},
        {.monitor = PINDOWN_MONITOR_MEMHOOKS, .raw = RAW_MAP},
    };
    struct plan plan = plans[index];
    plan.operations = setting("TORTURE_OPERATIONS", operations);
    plan.seed = torture_seed();
    plan.check = check;
    const struct findings found = torture(&plan);
    printf("    seed %" PRIu64 ": %" PRIu64 " operations, %" PRIu64 " hits, %" PRIu64
           " invalidations, %" PRIu64 " evictions, %" PRIu64 " forks, %" PRIu64 " opens\n",
           plan.seed, found.operations, found.hits, found.invalidations, found.evictions,
           found.forks, found.opens);
    if (found.violation[0])
        FAIL("%s", found.violation);
    CHECK_OP(found.hits, >, found.operations / 20);
    CHECK_OP(found.invalidations, >, found.operations / 100);
    CHECK_OP(found.evictions, >, 0);
}
