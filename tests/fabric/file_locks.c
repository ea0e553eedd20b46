/* SPDX-License-Identifier: MIT */
/* Tests that file regions leave the process's fcntl() locks alone, and keep few descriptors. */
#include "pair.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LEN = 4 * KIB, MOST_FDS = 1024 };

static void set_lock(int fd, int command, short type)
{
    CHECK_EQ(fcntl(fd, command, &(struct flock){.l_type = type, .l_start = 8, .l_len = 1}), 0);
}

static bool is_locked(int fd)
{
    struct flock any = {.l_type = F_WRLCK};
    CHECK_EQ(fcntl(fd, F_OFD_GETLK, &any), 0);
    return any.l_type != F_UNLCK;
}

static int open_again(int fd, int mode)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    const int again = open(path, mode | O_CLOEXEC);
    CHECK(again >= 0);
    return again;
}

/* The descriptors of the files that have this size. */
static int count_open(off_t size)
{
    int count = 0;
    struct stat status;
    for (int fd = 0; fd < MOST_FDS; fd++)
        count += fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_size == size;
    return count;
}

static struct pindown_region *expose(struct pindown_fabric *fabric, int fd, unsigned access)
{
    struct pindown_region *region = NULL;
    CHECK_OK(pindown_region_expose_file(fabric, fd, 0, 0, access, 0, &region));
    return region;
}

static void expose_and_withdraw(struct pindown_fabric *fabric, int fd, unsigned access)
{
    CHECK_OK(pindown_region_withdraw(expose(fabric, fd, access)));
}

TEST(a_files_lock_outlasts_withdrawal_refusal_and_close)
{
    const int fd = make_file(LEN), read_only = open_again(fd, O_RDONLY);
    struct pindown_fabric *const f = open_endpoint(default_options());
    set_lock(fd, F_SETLK, F_WRLCK);
    expose_and_withdraw(f, fd, READ_WRITE);
    CHECK(is_locked(fd));
    set_lock(fd, F_SETLK, F_RDLCK);
    expose_and_withdraw(f, read_only, PINDOWN_REMOTE_READ);
    CHECK(is_locked(fd));
    struct pindown_region *region;
    CHECK_EQ(
        pindown_region_expose_file(f, fd, 0, 0, READ_WRITE, PINDOWN_REGION_NIC_PERSISTS, &region),
        -EOPNOTSUPP);
    CHECK(is_locked(fd));
    expose(f, fd, READ_WRITE);
    CHECK_OK(pindown_fabric_close(f));
    CHECK(is_locked(fd));
}

TEST(a_locked_files_descriptor_is_reused_and_closed_after_the_lock)
{
    struct pair p;
    const int fd = make_file(LEN), read_only = open_again(fd, O_RDONLY), other = make_file(1);
    pair_open(&p, default_options());
    set_lock(fd, F_SETLK, F_WRLCK);
    for (int i = 0; i < 100; i++) {
        expose_and_withdraw(p.b, fd, READ_WRITE);
        expose_and_withdraw(p.b, read_only, PINDOWN_REMOTE_READ);
    }
    CHECK_EQ(count_open(LEN), 4);

    struct pindown_region *const region = expose(p.b, fd, READ_WRITE);
    CHECK_OK(pindown_remote_write(pair_remote(&p, region), 0, "x", 1, LONG_MS, PINDOWN_BLOCK));
    char byte = 0;
    CHECK(pread(fd, &byte, 1, 0) == 1 && byte == 'x');
    CHECK_OK(pindown_region_withdraw(region));

    set_lock(fd, F_SETLK, F_UNLCK);
    expose_and_withdraw(p.b, other, READ_WRITE);
    CHECK(count_open(LEN) == 2 && count_open(1) == 1 && !is_locked(fd));
    pair_close(&p);
}

/* A mapping keeps an open file's lock with no descriptor, as another process would. */
TEST(the_locks_of_others_keep_a_bounded_number_of_descriptors)
{
    struct pindown_fabric *const f = open_endpoint(default_options());
    const int ours = make_file(1);
    set_lock(ours, F_SETLK, F_WRLCK);
    expose_and_withdraw(f, ours, READ_WRITE);
    for (int i = 0; i < 100; i++) {
        const int fd = make_file(LEN);
        set_lock(fd, F_OFD_SETLK, F_WRLCK);
        CHECK(mmap(NULL, LEN, PROT_READ, MAP_SHARED, fd, 0) != MAP_FAILED);
        expose_and_withdraw(f, fd, READ_WRITE);
        close(fd);
    }
    CHECK_EQ(count_open(LEN), 64);
    CHECK(is_locked(ours));
    CHECK_OK(pindown_fabric_close(f));
}

static void count_and_wait(int channel)
{
    const int count = count_open(LEN);
    tell(channel, &count, sizeof count);
    hear(channel, &(char){0}, 1);
}

TEST(a_forked_child_keeps_no_lock_on_a_withdrawn_file)
{
    const int fd = make_file(LEN);
    struct pindown_fabric *const f = open_endpoint(default_options());
    struct pindown_region *const region = expose(f, fd, READ_WRITE);
    set_lock(fd, F_SETLK, F_WRLCK);
    expose_and_withdraw(f, fd, READ_WRITE);
    const struct child child = child_start(count_and_wait);
    int in_child = 0;
    hear(child.fd, &in_child, sizeof in_child);
    CHECK(count_open(LEN) == 3 && in_child == 2 && is_locked(fd));
    set_lock(fd, F_SETLK, F_UNLCK);
    CHECK_OK(pindown_region_withdraw(region));
    CHECK(count_open(LEN) == 1 && !is_locked(fd));
    tell(child.fd, "", 1);
    child_finish(&child);
    CHECK_OK(pindown_fabric_close(f));
}

struct churn {
    struct pindown_fabric *fabric;
    int fd;
    atomic_bool done;
};

static void *churn(void *argument)
{
    struct churn *const c = argument;
    for (int i = 0; i < (on_verbs() ? 500 : 5000); i++)
        expose_and_withdraw(c->fabric, c->fd, READ_WRITE);
    c->done = true;
    return NULL;
}

TEST(a_lock_that_is_taken_during_a_withdrawal_is_kept)
{
    struct churn c = {.fabric = open_endpoint(default_options()), .fd = make_file(LEN)};
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, churn, &c), 0);
    uint64_t random = 1;
    do {
        set_lock(c.fd, F_SETLKW, F_WRLCK);
        for (uint64_t looks = 1 + test_random(&random) % 8; looks; looks--)
            CHECK(is_locked(c.fd));
        set_lock(c.fd, F_SETLK, F_UNLCK);
        for (uint64_t looks = test_random(&random) % 16; looks; looks--)
            is_locked(c.fd);
    } while (!c.done);
    pthread_join(thread, NULL);
    CHECK_OP(count_open(LEN), <=, 3);
    CHECK_OK(pindown_fabric_close(c.fabric));
}
