/* SPDX-License-Identifier: MIT */
/*
 * A lease is a set of record locks, with one byte for each page. They lie on the file that stands
 * for the user namespace. So nothing has to be created or cleaned up, and processes in different
 * containers meet there. That file opens only for reading, and read locks do not exclude each
 * other. So a process locks first, and then gives way if it finds another's lock on the same bytes.
 */
#include "os/lease.h"

#include <fcntl.h>

#include "os/file.h"
#include "os/process.h"
#include "os/syscall.h"
#include "os/wiped.h"

/*
 * Each user has two areas of the file: the pages of the pool, and a byte for each who wants more.
 */
enum { AREA = 1 << 30, LEASES = 0, WANTING = AREA };
/*
 * The second area has a row of bytes for each second, so that a process which goes idle drops out.
 */
enum { ROW = 1 << 12, ROWS = AREA / ROW };
/* A lock of an open file is not its process's own, so F_GETLK finds ours too. */
enum { OF_OTHERS = F_OFD_GETLK, OF_ANYONE = F_GETLK };
/* Any user can lock any bytes, and must not be able to keep us busy. */
enum { MOST_QUESTIONS = 1 << 13 };

struct lease {
    bool opened;    /* by this process, and not by its parent */
    uintptr_t want; /* the byte that it has locked in the second area, or 0 */
    uintptr_t base; /* of this user's areas */
    size_t pages;
    unsigned questions; /* left for the current call */
};
static PD_WIPED(the_lease, struct lease);
static struct pd_file file; /* survives a fork, so that the child can close its copy */

static struct lease *lease(void)
{
    return pd_wiped(&the_lease);
}

static bool lock(int command, short type, struct pd_span bytes, struct flock *result)
{
    *result = (struct flock){.l_type = type,
                             .l_whence = SEEK_SET,
                             .l_start = (off_t)(lease()->base + bytes.start),
                             .l_len = (off_t)pd_span_len(bytes)};
    return pd_syscall(SYS_fcntl, file.fd, command, result) == 0;
}

static bool set(short type, struct pd_span bytes)
{
    return lock(F_OFD_SETLK, type, bytes, &(struct flock){0});
}

/* The lowest locked part of the bytes, or an empty span at their end. In doubt, all is locked. */
static struct pd_span first_locked(int whose, struct pd_span bytes)
{
    struct pd_span first = {bytes.end, bytes.end};
    while (first.start > bytes.start) {
        struct flock found;
        const struct pd_span below = {bytes.start, first.start};
        if (!lease()->questions || !lock(whose, F_WRLCK, below, &found)) {
            lease()->questions = 0;
            return bytes;
        }
        lease()->questions--;
        if (found.l_type == F_UNLCK)
            break;
        const uintptr_t base = lease()->base, start = (uintptr_t)found.l_start;
        first = pd_span_common(
            below, (struct pd_span){start > base ? start - base : 0,
                                    found.l_len ? start + (size_t)found.l_len - base : bytes.end});
    }
    return first;
}

static size_t count_others(struct pd_span bytes)
{
    size_t count = 0;
    while (bytes.start < bytes.end) {
        const struct pd_span locked = first_locked(OF_OTHERS, bytes);
        count += pd_span_len(locked);
        bytes.start = locked.end;
    }
    return count;
}

static size_t at_most(size_t amount, size_t most)
{
    return amount < most ? amount : most;
}

static void grow(size_t pages, struct pd_span rest)
{
    while (lease()->pages < pages && rest.start < rest.end) {
        const struct pd_span locked = first_locked(OF_ANYONE, rest);
        const struct pd_span part = {rest.start,
                                     at_most(locked.start, rest.start + pages - lease()->pages)};
        rest.start = part.start < part.end ? part.end : locked.end;
        if (part.start == part.end || !set(F_RDLCK, part))
            continue;
        if (count_others(part))
            set(F_UNLCK, part);
        else
            lease()->pages += pd_span_len(part);
    }
}

static void shrink(size_t pages, struct pd_span rest)
{
    while (lease()->pages > pages && rest.start < rest.end) {
        struct pd_span part = first_locked(OF_ANYONE, rest);
        rest.start = part.end;
        if (part.start == part.end || count_others(part))
            continue;
        part.start = part.end - at_most(pd_span_len(part), lease()->pages - pages);
        if (set(F_UNLCK, part))
            lease()->pages -= pd_span_len(part);
    }
}

void pd_lease_close_inherited(void)
{
    if (!lease()->opened)
        pd_file_close(&file);
}

/* If the program has closed the descriptor, the locks have gone with it. */
static bool begin(void)
{
    if (!lease()->opened || !pd_file_is_ours(&file)) {
        pd_file_close(&file);
        *lease() =
            (struct lease){.opened = pd_file_keep(pd_open(PD_USER_NAMESPACE_PATH), &file) == 0,
                           .base = (uintptr_t)(uint32_t)pd_syscall_sure(SYS_getuid) * 2 * AREA};
    }
    lease()->questions = MOST_QUESTIONS;
    return lease()->opened;
}

static void end(void)
{
    if (lease()->pages || lease()->want)
        return;
    /* To close is not enough, since a child of a raw clone() may have the file open too. */
    set(F_UNLCK, (struct pd_span){LEASES, (size_t)WANTING + AREA});
    pd_file_close(&file);
    lease()->opened = false;
}

static struct pd_span pages_of_pool(size_t pool)
{
    return (struct pd_span){LEASES, LEASES + at_most(pool / (pd_page_mask() + 1), AREA)};
}

size_t pd_lease_resize(size_t bytes, size_t pool)
{
    const size_t page = pd_page_mask() + 1, pages = pd_pages(0, bytes).end / page;
    if (!begin())
        return 0;
    shrink(pages, pages_of_pool(SIZE_MAX));
    grow(pages, pages_of_pool(pool));
    end();
    return lease()->pages * page;
}

static struct pd_span row_of(int64_t seconds_ago)
{
    const uintptr_t start = WANTING + (uintptr_t)(pd_coarse_ms() / 1000 - seconds_ago) % ROWS * ROW;
    return (struct pd_span){start, start + ROW};
}

void pd_lease_set_wanting(bool wanting)
{
    const struct pd_span row = wanting ? row_of(0) : (struct pd_span){0, 1};
    if ((row.start <= lease()->want && lease()->want < row.end) || !begin())
        return;
    set(F_UNLCK, (struct pd_span){WANTING, (size_t)WANTING + AREA});
    /* Two processes can fall on one byte, and then count as one. */
    const uintptr_t own = row.start + (uintptr_t)pd_syscall_sure(SYS_getpid) % ROW;
    lease()->want = wanting && set(F_RDLCK, (struct pd_span){own, own + 1}) ? own : 0;
    end();
}

size_t pd_lease_fair_share(size_t pool)
{
    /* A passing failure must not stop the caching. Only the lease itself keeps the others safe. */
    if (!begin())
        return pool;
    const struct pd_span all = pages_of_pool(pool);
    const size_t free = pd_span_len(all) - count_others(all);
    const size_t rivals = count_others(row_of(0)) + count_others(row_of(1));
    end();
    if (!lease()->questions)
        return pool;
    return at_most(free, pd_span_len(all) / (1 + rivals)) * (pd_page_mask() + 1);
}
