/* SPDX-License-Identifier: MIT */
/* Runs the programs that program.h describes. */
#include "program.h"

#include "host.h"
#include "pinned.h"

#include <pindown/pool.h>

#include <errno.h>
#include <liburing.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CACHES = 2, REFERENCES = 6, BUFFERS = 24, HOT = 2, IN_POOL = 4, COLLAPSE = 25 };
enum { RINGS_PER_PROCESS = 32 << 10 }; /* some kernels charge them to the lock limit */

/* The processes of one run share this. */
static struct shared {
    struct run run;
    sem_t turns[MOST_PROCESSES];
    size_t pinned[MOST_PROCESSES];
} * shared;

static const struct program *program;

/* The rest is each process's own. */
static struct device *devices[CACHES];
static struct pindown_ref *references[REFERENCES];
static struct io_uring own_ring;
static bool has_registered;
static struct buffer {
    char *addr;
    size_t len, size; /* of each get, and of the mapping, in which the gets slide */
} buffers[BUFFERS + 1], *const own_buffer = &buffers[BUFFERS];
static struct buffer probed;
static struct io_uring probe_ring;

static size_t huge_page(void)
{
    return pages(1) / 8 * pages(1);
}

/* The exceptions of docs/guarantees.md are promised only half of the lock limit. */
size_t program_promise(const struct program *given, enum action action)
{
    const bool all =
        (action == GET || action == PROBE_GET) && given->processes == 1 && !given->slices;
    return given->lock_limit / (all ? 1 : 2) - given->processes * RINGS_PER_PROCESS;
}

/* Each reference takes a whole huge page, and several processes would leave nothing to promise. */
static size_t references_in_use(void)
{
    return program->huge_pages && program->processes > 1 ? 1 : REFERENCES;
}

static size_t pinned_by_all(void)
{
    size_t bytes = 0;
    for (size_t i = 0; i < program->processes; i++)
        bytes += shared->pinned[i];
    return bytes;
}

static void map_anew(const struct buffer *buffer)
{
    map_at(buffer->addr, buffer->size);
    madvise(buffer->addr, buffer->size, program->huge_pages ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    memset(buffer->addr, 1, buffer->size);
    if (program->huge_pages && madvise(buffer->addr, buffer->size, COLLAPSE) != 0)
        test_skip("no transparent huge pages: %s", strerror(errno));
}

/* The hot buffers share one, and so one huge page. The next few are a pool's. */
static bool has_own_mapping(size_t index)
{
    return index == 0 || index >= HOT + IN_POOL;
}

static void make_buffers(uint64_t random)
{
    probed = (struct buffer){map_apart(program->lock_limit), .size = program->lock_limit};
    madvise(probed.addr, probed.size, MADV_NOHUGEPAGE);
    struct pindown_pool *pool;
    CHECK_OK(pindown_pool_open(NULL, &pool));
    const size_t limit = program->lock_limit / pages(1) / program->processes;
    for (size_t i = 0; i <= BUFFERS; i++) {
        struct buffer *const buffer = &buffers[i];
        const size_t most = i < HOT        ? 16
                            : i == BUFFERS ? limit / 2
                            : i % 4        ? limit / 8
                                           : limit / 4 * 3;
        buffer->len = pages(1 + test_random(&random) % most);
        if (i >= HOT && i < HOT + IN_POOL) {
            buffer->len = buffer->size = pages(1);
            CHECK_OK(pindown_pool_alloc(pool, 30 * pages(1), (void **)&buffer->addr));
            continue;
        }
        if (i == 1) {
            *buffer = (struct buffer){buffers[0].addr + pages(16), buffer->len, buffer->len};
            continue;
        }
        buffer->size = i < HOT ? pages(32) : buffer->len + buffer->len / pages(2) * pages(1);
        if (program->huge_pages)
            buffer->size = (buffer->size + huge_page() - 1) / huge_page() * huge_page();
        char *const room = map_apart(buffer->size + huge_page());
        buffer->addr = room + -(uintptr_t)room % huge_page();
        map_anew(buffer);
    }
}

static bool get(struct pindown_ref **ref, uint64_t random)
{
    const bool hot = test_random(&random) % (references_in_use() > 1 ? 4 : 16);
    const size_t index = test_random(&random) % (hot ? HOT : BUFFERS);
    const struct buffer *const buffer = &buffers[index];
    const size_t places = index < HOT ? 1 : 1 + (buffer->size - buffer->len) / pages(1);
    struct pindown_request request = {
        sizeof request, buffer->addr + pages(test_random(&random) % places), buffer->len, 0, 0};
    if (!hot) {
        request.access = test_random(&random) % 4 ? 0 : PINDOWN_REMOTE_READ;
        request.flags = test_random(&random) % 16 ? 0 : PINDOWN_REQUEST_EXACT;
    }
    if (program->slices && test_random(&random) % 2)
        request.len = 1 + test_random(&random) % request.len;
    struct device *const device = devices[(hot ? 0 : test_random(&random)) % CACHES];
    const int error = pindown_get_ex(device->cache, &request, ref);
    if (error)
        CHECK_EQ(error, -ENOMEM);
    else
        CHECK(pinned_fresh(device, *ref, request.addr, request.len < 8 ? request.len : 8));
    return !error;
}

static size_t bytes_that_a_child_owns(void)
{
    const size_t bytes = fork_copies();
    /* How the kernel breaks huge pages up after a fork varies, and so would what it charges. */
    for (size_t i = 0; program->huge_pages && i <= BUFFERS; i++)
        if (has_own_mapping(i))
            map_anew(&buffers[i]);
    return bytes;
}

static struct outcome probe(enum action action, const struct outcome *earlier, uint64_t random)
{
    const size_t promise = program_promise(program, action), pinned = pinned_by_all();
    struct outcome outcome = {action, .bytes = promise > pinned ? promise - pinned : 0};
    if (earlier)
        outcome.bytes = earlier->bytes;
    if (!outcome.bytes)
        return outcome;
    if (action == PROBE_OWN) {
        outcome.failed =
            io_uring_register_buffers(&probe_ring, &(struct iovec){probed.addr, outcome.bytes}, 1);
        io_uring_unregister_buffers(&probe_ring);
    } else {
        const struct pindown_request request = {sizeof request, probed.addr, outcome.bytes, 0,
                                                PINDOWN_REQUEST_EXACT};
        struct pindown_ref *ref = NULL;
        outcome.failed = pindown_get_ex(devices[random % CACHES]->cache, &request, &ref);
        pindown_put(ref);
    }
    if (!earlier)
        CHECK(!outcome.failed);
    return outcome;
}

/* A registration or a get that has failed takes the same later steps as one that has not. */
static struct outcome step(uint64_t random, const struct outcome *earlier)
{
    const bool left_out = earlier && earlier->failed;
    const uint64_t choice = test_random(&random) % 1000;
    struct pindown_ref **const ref = &references[test_random(&random) % references_in_use()];
    const size_t index = test_random(&random) % BUFFERS;
    if (choice < 4)
        return (struct outcome){FORK, .bytes = bytes_that_a_child_owns()};
    if (choice < 50)
        return probe(choice < 15 ? PROBE_GET : PROBE_OWN, earlier, test_random(&random));
    if (choice < 70) {
        if (has_own_mapping(index))
            map_anew(&buffers[index]);
        return (struct outcome){.action = RELEASE};
    }
    if (choice < 150 && has_registered) {
        has_registered = false;
        io_uring_unregister_buffers(&own_ring);
        return (struct outcome){.action = UNREGISTER};
    }
    if (choice < 90) {
        const struct iovec bytes = {own_buffer->addr, 1 + test_random(&random) % own_buffer->len};
        has_registered = true;
        return (struct outcome){
            REGISTER, .failed = left_out || io_uring_register_buffers(&own_ring, &bytes, 1)};
    }
    static bool in_use[REFERENCES];
    if ((in_use[ref - references] ^= true))
        return (struct outcome){GET, .failed = left_out || !get(ref, random)};
    pindown_put(*ref);
    *ref = NULL;
    return (struct outcome){.action = PUT};
}

static void run_process(unsigned self, const struct pindown_options *options,
                        const struct run *earlier)
{
    const unsigned processes = program->processes;
    CHECK(self < processes);
    make_buffers(program->seed + self);
    for (size_t i = 0; i < CACHES; i++)
        devices[i] = pinned_open_with(options);
    CHECK_EQ(io_uring_queue_init(1, &own_ring, 0), 0);
    CHECK_EQ(io_uring_queue_init(1, &probe_ring, 0), 0);
    uint64_t random = program->seed;
    /*
     * The first round of turns shows that every process is ready, and the last that all are done.
     */
    for (size_t i = 0, turn = 0; turn < STEPS + 2 * (size_t)processes; turn++) {
        const uint64_t seed = test_random(&random);
        const bool is_step = turn >= processes && i < STEPS;
        i += is_step;
        if (turn % processes != self)
            continue;
        await(&shared->turns[self]);
        if (is_step) {
            struct outcome *const outcome = &shared->run.steps[i - 1];
            *outcome = step(seed, earlier ? &earlier->steps[i - 1] : NULL);
            shared->pinned[self] = read_number("/proc/self/status", "VmPin:") << 10;
            outcome->pinned = pinned_by_all();
        }
        sem_post(&shared->turns[(self + 1) % processes]);
    }
    for (size_t i = 0; i < REFERENCES; i++)
        pindown_put(references[i]);
    io_uring_unregister_buffers(&own_ring);
    for (size_t i = 0; i < CACHES; i++) {
        shared->run.registrations += pinned_stats(devices[i]).pins;
        pinned_close(devices[i]);
    }
}

static void run_as_one_user(const struct pindown_options *options, const struct run *earlier)
{
    if (setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){program->lock_limit, program->lock_limit}) != 0)
        test_skip("cannot set a lock limit of %zu bytes", program->lock_limit);
    /* The kernel frees the rings of the run before some time after its end. */
    if (geteuid() != 0)
        usleep(200000);
    become_ordinary_user();
    for (unsigned i = 0; i < program->processes; i++) {
        if (child_start() == 0) {
            run_process(i, options, earlier);
            child_done();
        }
    }
    /* If one fails, the others would wait for their turn for ever. */
    for (siginfo_t ended; waitid(P_ALL, 0, &ended, WEXITED | WNOWAIT) == 0;)
        child_wait(ended.si_pid);
}

const struct run *program_run(const struct program *given, struct pindown_options options,
                              const struct run *earlier)
{
    program = given;
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(shared != MAP_FAILED);
    for (unsigned i = 0; i < program->processes; i++)
        CHECK_EQ(sem_init(&shared->turns[i], 1, i == 0), 0);
    options.size = sizeof options;
    const pid_t child = child_start();
    if (child == 0) {
        run_as_one_user(&options, earlier);
        child_done();
    }
    child_wait(child);
    return &shared->run;
}
