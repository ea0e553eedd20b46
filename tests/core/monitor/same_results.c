/* SPDX-License-Identifier: MIT */
/*
 * Tests that the monitor changes no memory call. Seeded sequences of calls, valid or not, run in
 * two children: one with a cache that keeps registering the memory, and one without. Results,
 * errno, layout and contents must be equal.
 */
#include "fixture.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum { ARENA = 16, ROUNDS = 1600, CALLS = 8, UNTOUCHED_ERRNO = 12345 };

struct record {
    char call[96];
    long result;
    int error;
    unsigned char layout[ARENA]; /* a page's first byte, or 255 if it cannot be read */
};

static struct fixture fixture;
static char *arena;
static int segment, probe[2];

static size_t pick(uint64_t *random, size_t count)
{
    return test_random(random) % count;
}

#define PICK(random, array) ((array)[pick(random, COUNT_OF(array))])

/* Ranges stay inside the arena, or else are so wrong that the kernel refuses them whole. */
static char *pick_address(uint64_t *random)
{
    return arena + pages(pick(random, ARENA / 2)) + (pick(random, 12) == 0);
}

static size_t pick_length(uint64_t *random)
{
    const size_t odd[] = {0, 1, pages(1) + 1, SIZE_MAX, -pages(1)};
    return pick(random, 5) ? pages(1 + pick(random, ARENA / 2 - 1)) : PICK(random, odd);
}

static int pick_advice(uint64_t *random)
{
    /* This leaves out advice that poisons pages (100, 101) or depends on reclaim (8, 20, 21). */
    static const int advice[] = {0,  1,  2,  3,  4,  4,  4,  4,  9,   10,  11, 14,
                                 15, 16, 17, 18, 19, 22, 23, 24, 102, 103, -1, 9999};
    return PICK(random, advice);
}

/* Addresses are shown as offsets into the arena. */
#define CALL(record, expression, format, ...)                                                      \
    do {                                                                                           \
        snprintf((record)->call, sizeof(record)->call, format, __VA_ARGS__);                       \
        errno = UNTOUCHED_ERRNO;                                                                   \
        (record)->result = (long)(expression);                                                     \
        (record)->error = errno;                                                                   \
    } while (0)

static void call_mmap(struct record *record, uint64_t *random, char *addr, size_t len)
{
    static const int kinds[] = {MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS,
                                MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS,
                                MAP_FIXED | MAP_SHARED | MAP_ANONYMOUS,
                                MAP_FIXED_NOREPLACE | MAP_PRIVATE | MAP_ANONYMOUS,
                                MAP_FIXED | MAP_PRIVATE,
                                MAP_FIXED | MAP_ANONYMOUS};
    const int flags = PICK(random, kinds) | MAP_NORESERVE;
    CALL(record, mmap(addr, len, PROT_READ | PROT_WRITE, flags, -1, 0), "mmap(%#tx, %#zx, %#x)",
         addr - arena, len, flags);
}

static void call_mremap(struct record *record, uint64_t *random, char *addr, size_t len)
{
    static const int kinds[] = {0,
                                MREMAP_MAYMOVE | MREMAP_FIXED,
                                MREMAP_MAYMOVE | MREMAP_FIXED,
                                MREMAP_FIXED,
                                64,
                                MREMAP_MAYMOVE | MREMAP_FIXED | REMAP_DONTUNMAP};
    const int flags = PICK(random, kinds);
    const size_t new_len = pick(random, 2) ? len : pick_length(random);
    char *const to = pick_address(random) + pages(pick(random, 2));
    CALL(record, mremap(addr, len, new_len, flags, to), "mremap(%#tx, %#zx, %#zx, %d, %#tx)",
         addr - arena, len, new_len, flags, to - arena);
}

static void call_process_madvise(struct record *record, uint64_t *random, char *addr, size_t len)
{
    const int self = (int)syscall(NR_PIDFD_OPEN, getpid(), 0), advice = pick_advice(random);
    const struct iovec range = {addr, len};
    /* A hook that reads the vector must survive a bad pointer and a bad count. */
    const struct iovec *const vectors[4] = {&range, &range, NULL, (void *)(arena - pages(1))};
    const size_t which = pick(random, 4), count = pick(random, 4) ? 1 : 1 << 30;
    CALL(record, syscall(NR_PROCESS_MADVISE, self, vectors[which], count, advice, 0),
         "process_madvise(vector %zu, %#tx, %#zx, count %zu, %d)", which, addr - arena, len, count,
         advice);
    close(self);
}

static void call_something(struct record *record, uint64_t *random)
{
    char *const addr = pick_address(random);
    const size_t len = pick_length(random);
    const ptrdiff_t at = addr - arena;
    const int advice = pick_advice(random), choice = (int)pick(random, 2);
    switch (pick(random, 14)) {
    case 0:
        CALL(record, munmap(addr, len), "munmap(%#tx, %#zx)", at, len);
        break;
    case 1:
        CALL(record, syscall(SYS_munmap, addr, len), "syscall(munmap, %#tx, %#zx)", at, len);
        break;
    case 2:
        CALL(record, madvise(addr, len, advice), "madvise(%#tx, %#zx, %d)", at, len, advice);
        break;
    case 3:
        CALL(record, posix_madvise(addr, len, advice), "posix_madvise(%#tx, %#zx, %d)", at, len,
             advice);
        break;
    case 4:
        CALL(record, mprotect(addr, len, choice ? PROT_READ : PROT_READ | PROT_WRITE),
             "mprotect(%#tx, %#zx, read-only %d)", at, len, choice);
        break;
    case 5:
        CALL(record, shmat(segment, addr, choice ? SHM_REMAP : 0), "shmat(%#tx, remap %d)", at,
             choice);
        break;
    case 6:
        CALL(record, shmdt(addr), "shmdt(%#tx)", at);
        break;
    case 7:
        CALL(record, remap_file_pages(addr, len, 0, 0, 0), "remap_file_pages(%#tx, %#zx)", at, len);
        break;
    case 8:
        call_process_madvise(record, random, addr, len);
        break;
    case 9:
    case 10:
        call_mmap(record, random, addr, len);
        break;
    default:
        call_mremap(record, random, addr, len);
    }
}

/* The byte goes through a pipe, so that an unreadable page gives an error and not a signal. */
static bool copy_byte(void *to, const void *from)
{
    char byte;
    if (write(probe[1], from, 1) != 1)
        return false;
    return read(probe[0], to, 1) == 1 || (read(probe[0], &byte, 1), false);
}

static void register_something(uint64_t *random)
{
    char *const addr = pick_address(random);
    const size_t len = pages(1 + pick(random, 3));
    struct pindown_ref *ref;
    if (fixture.cache && pindown_get(fixture.cache, addr, len, 0, &ref) == 0)
        pindown_put(ref);
}

static void run_round(struct record *records, uint64_t random)
{
    map_at(arena, pages(ARENA));
    for (size_t i = 0; i < ARENA; i++)
        arena[pages(i)] = (char)(i + 1);
    for (struct record *record = records; record < records + CALLS; record++) {
        register_something(&random);
        call_something(record, &random);
        for (size_t i = 0; i < ARENA; i++)
            if (!copy_byte(&record->layout[i], arena + pages(i)))
                record->layout[i] = 255;
    }
}

static const struct record *run_in_child(int monitor)
{
    struct record *const records = mmap(NULL, sizeof *records * ROUNDS * CALLS,
                                        PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(records != MAP_FAILED);
    const pid_t child = child_start();
    if (child != 0) {
        child_wait(child);
        return records;
    }
    char *const attached = map_apart(pages(2));
    segment = shmget(IPC_PRIVATE, pages(2), 0600);
    shmat(segment, attached, SHM_REMAP);
    shmctl(segment, IPC_RMID, NULL);
    fixture.pins_nothing = true;
    if (monitor >= 0)
        fixture_open(&fixture, monitor);
    for (size_t round = 0; round < rounds(ROUNDS); round++)
        run_round(records + round * CALLS, round);
    if (monitor >= 0) {
        CHECK_OP(fixture_stats(&fixture).hits, >, rounds(ROUNDS) / 4);
        CHECK_OP(fixture_stats(&fixture).invalidations, >, rounds(ROUNDS) / 4);
    }
    child_done();
}

static void show_round(const struct record *plain, const struct record *hooked, size_t last)
{
    for (size_t i = last - last % CALLS; i <= last; i++)
        printf("    %s = %#lx, errno %d; with a cache %#lx, errno %d\n", plain[i].call,
               plain[i].result, plain[i].error, hooked[i].result, hooked[i].error);
}

TEST_EACH(every_memory_call_gives_the_same_result, detecting_monitors)
{
    arena = map_apart(pages(ARENA));
    CHECK_EQ(pipe(probe), 0);
    const struct record *const plain = run_in_child(-1), *const hooked = run_in_child(variant);
    const bool has_hooks = variant != PINDOWN_MONITOR_USERFAULTFD && hooks_should_work();
    size_t failed_calls = 0, differences = 0;
    for (size_t i = 0; i < rounds(ROUNDS) * CALLS; i++) {
        failed_calls += plain[i].error != UNTOUCHED_ERRNO;
        if (plain[i].result == hooked[i].result && plain[i].error == hooked[i].error &&
            memcmp(plain[i].layout, hooked[i].layout, ARENA) == 0)
            continue;
        /*
         * The manual states one exception: without hooks, mremap() fails across the edge of a range
         * that is registered with the userfaultfd.
         */
        const bool is_known_limit =
            !has_hooks && strncmp(plain[i].call, "mremap", 6) == 0 && hooked[i].error == EFAULT;
        if (!is_known_limit && differences++ < 3) {
            printf("    round %zu differs:\n", i / CALLS);
            show_round(plain, hooked, i);
        }
        i += CALLS - 1 - i % CALLS;
    }
    CHECK_EQ(differences, 0);
    CHECK(failed_calls > rounds(ROUNDS) && failed_calls < rounds(ROUNDS) * (CALLS - 1));
}

TEST_EACH(the_break_moves_and_fails_as_it_would, detecting_monitors)
{
#ifndef __GLIBC__
    test_skip("only glibc has a working sbrk()");
#endif
    fixture.pins_nothing = true;
    fixture_open(&fixture, variant);
    fixture_expect_working(&fixture); /* so that the backend's malloc has its heap */
    char *const start = sbrk(0);
    errno = UNTOUCHED_ERRNO;
    CHECK(sbrk((intptr_t)pages(4)) == start);
    fixture_use(&fixture, start + pages(2), 8);
    errno = UNTOUCHED_ERRNO;
    CHECK(brk(start + pages(3)) == 0 && sbrk(0) == start + pages(3));
    CHECK_EQ(syscall(SYS_brk, 0), start + pages(3));
    CHECK_EQ(syscall(SYS_brk, 1), start + pages(3));
    CHECK_EQ(errno, UNTOUCHED_ERRNO);
    CHECK(brk((void *)-pages(1)) == -1 && errno == ENOMEM);
    CHECK(sbrk(0) == start + pages(3));
    CHECK(sbrk(-(intptr_t)pages(3)) == start + pages(3) && sbrk(0) == start);
    fixture_close(&fixture);
}

TEST_EACH(other_calls_pass_through_syscall_unchanged, detecting_monitors)
{
    fixture_open(&fixture, variant);
    errno = UNTOUCHED_ERRNO;
    CHECK_EQ(syscall(SYS_getpid), getpid());
    CHECK_EQ(errno, UNTOUCHED_ERRNO);
    CHECK(syscall(9999) == -1 && errno == ENOSYS);
    /* This call needs all six arguments, and the last one decides the result. */
    const int fd = memfd_create("offset", 0);
    CHECK_EQ(pwrite(fd, "x", 1, (off_t)pages(3)), 1);
    const long addr = syscall(SYS_mmap, NULL, pages(1), PROT_READ, MAP_SHARED, fd, pages(3));
    CHECK(addr != -1 && *(const char *)addr == 'x');
    fixture_close(&fixture);
}

/* The kernel looks only at the low half of the number. */
TEST_EACH(a_call_number_with_high_bits_is_still_seen, detecting_monitors)
{
    fixture_open(&fixture, variant);
    char *const page = map_apart(pages(1));
    fixture_use(&fixture, page, 8);
    CHECK(fixture_use(&fixture, page, 8));
    syscall((long)((uint64_t)1 << 32 | SYS_madvise), page, pages(1), MADV_DONTNEED);
    fixture_use(&fixture, page, 8);
    fixture_close(&fixture);
}
