/* SPDX-License-Identifier: MIT */
#include "os/board.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "os/error.h"
#include "os/lock.h"
#include "os/settings.h"
#include "os/syscall.h"
#include "os/uapi.h"
#include "os/wiped.h"

/* The monitor and the program need descriptors more than we do. */
enum { SPARE_DESCRIPTORS = 16 };

struct board {
    _Atomic unsigned users;
    struct pd_lock lock; /* guards the taking of blocks; nothing is taken under it */
};
static PD_WIPED(the_board, struct board);

/* These survive a fork, so that the child can get rid of its copies. */
static struct pd_zone zone;
static struct pd_file file;
static bool maybe_shared;

static struct board *board(void)
{
    return pd_wiped(&the_board);
}

/*
 * Under strict overcommit, the first touch of a memfd's page can raise SIGBUS. So the kernel makes
 * that touch, in a futex call that reports the failure. The store keeps it from dropping the page.
 */
static bool allocate(char *start, size_t size)
{
    const struct timespec no_wait = {0, 0};
    for (char *page = start; page < start + size; page += pd_page_mask() + 1) {
        if (pd_syscall(SYS_futex, page, FUTEX_WAIT_PRIVATE, 1, &no_wait) != -EAGAIN)
            return false;
        *page = 0;
    }
    return true;
}

static union pd_board_block *take(void)
{
    char *const block = pd_zone_take(&zone, PD_BOARD_BLOCK);
    if (!block || !maybe_shared || allocate(block, PD_BOARD_BLOCK))
        return (union pd_board_block *)block;
    atomic_fetch_sub(&zone.used, PD_BOARD_BLOCK);
    return NULL;
}

static struct pd_board_header *header(void)
{
    return (struct pd_board_header *)atomic_load(&zone.base);
}

static void show_blocks(void)
{
    atomic_store(&header()->blocks, (uint32_t)(atomic_load(&zone.used) / PD_BOARD_BLOCK));
}

union pd_board_block *pd_board_take(void)
{
    /* A get goes on in the child if a signal handler forks, and the child has no board yet. */
    if (!board()->users)
        return NULL;
    pd_lock(&board()->lock);
    union pd_board_block *const block = take();
    if (block)
        show_blocks();
    pd_unlock(&board()->lock);
    return block;
}

static bool is_within(int resource, size_t amount)
{
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 && amount <= limit.rlim_cur;
}

static bool create_file(void)
{
    /* To pass this limit would raise SIGXFSZ. */
    if (!is_within(RLIMIT_FSIZE, zone.size))
        return false;
    const int flags = MFD_CLOEXEC | MFD_ALLOW_SEALING;
    int fd = (int)pd_syscall(SYS_memfd_create, PD_BOARD_NAME, flags | MFD_NOEXEC_SEAL);
    if (fd == -EINVAL)
        fd = (int)pd_syscall(SYS_memfd_create, PD_BOARD_NAME, flags);
    if (fd >= 0 && !is_within(RLIMIT_NOFILE, (size_t)fd + SPARE_DESCRIPTORS)) {
        pd_close(fd);
        return false;
    }
    return pd_file_keep(fd, &file) == 0 && pd_syscall(SYS_ftruncate, file.fd, zone.size) == 0;
}

/* Whoever opens the file cannot cut it short under us, nor from Linux 5.1 on write to it. */
static bool seal(void)
{
    const int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
    return pd_syscall(SYS_fcntl, file.fd, F_ADD_SEALS, seals | F_SEAL_FUTURE_WRITE) == 0 ||
           pd_syscall(SYS_fcntl, file.fd, F_ADD_SEALS, seals) == 0;
}

static bool share(void)
{
    if (!create_file())
        return false;
    maybe_shared = true;
    /* Threads and caches still have the blocks that they took from an earlier board. */
    if (!pd_zone_remap(&zone, file.fd) || !seal() || !allocate(zone.base, atomic_load(&zone.used)))
        return false;
    struct stat space = {0};
    pd_syscall_sure(SYS_newfstatat, AT_FDCWD, "/proc/thread-self/ns/pid", &space, 0);
    header()->version = PD_BOARD_VERSION;
    header()->pid = (uint64_t)pd_syscall_sure(SYS_getpid);
    header()->pid_namespace = space.st_ino;
    show_blocks();
    atomic_store(&header()->magic, PD_BOARD_MAGIC);
    return true;
}

static bool stop_sharing(void)
{
    maybe_shared = maybe_shared && !pd_zone_remap(&zone, -1);
    pd_file_close(&file);
    return !maybe_shared;
}

static int set_up(void)
{
    static const char *const words[] = {"on", "off", NULL};
    uint32_t off = false;
    int error = pd_setting_word("PINDOWN_STAT", words, &off);
    if (!error)
        error = pd_zone_reserve(&zone, (size_t)PD_BOARD_BLOCKS * PD_BOARD_BLOCK);
    if (error)
        return error;
    const bool has_header = atomic_load(&zone.used) || pd_zone_take(&zone, PD_BOARD_BLOCK);
    if (has_header && ((!off && share()) || stop_sharing()))
        return 0;
    return pindown_fail(-ENOMEM, "no memory for the counts of hits");
}

int pd_board_enter(void)
{
    const int error = board()->users ? 0 : set_up();
    board()->users += !error;
    return error;
}

void pd_board_leave(void)
{
    if (--board()->users == 0)
        stop_sharing();
}

void pd_board_drop_inherited(void)
{
    stop_sharing();
    /* The fork has wiped the records of who had the blocks. */
    atomic_store(&zone.used, 0);
}

const struct pd_file *pd_board_file(void)
{
    return &file;
}
