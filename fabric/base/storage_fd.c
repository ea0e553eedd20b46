/* SPDX-License-Identifier: MIT */
/*
 * Closing any descriptor of a file drops all of the process's fcntl() locks on it. So while a file
 * has a lock, a released descriptor is parked: it serves the next region on that file, or is closed
 * by a later release that finds the locks gone.
 */
#include "storage_fd.h"
#include "list.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* Beyond this many, a descriptor stays parked only while the program has the file open too. */
enum { FREELY_PARKED = 64 };

struct pd_own_fd {
    TAILQ_ENTRY(pd_own_fd) link; /* in parked, or in in_use */
    int fd, mode;
    int guard;       /* see close_if_unlocked(); or -1 */
    int programs_fd; /* where the program last had the file open */
    dev_t device;
    ino_t inode;
};

/* The lock guards the lists, and no other is taken under it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static TAILQ_HEAD(, pd_own_fd) parked = TAILQ_HEAD_INITIALIZER(parked),
                               in_use = TAILQ_HEAD_INITIALIZER(in_use);

static int reopen(int fd, int mode)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return open(path, mode | O_CLOEXEC);
}

/* The guard goes last, since its lock must outlast the other close. */
static void discard(struct pd_own_fd *own)
{
    TAILQ_REMOVE(&parked, own, link);
    close(own->fd);
    if (own->guard >= 0)
        close(own->guard);
    free(own);
}

static void before_fork(void)
{
    pthread_mutex_lock(&lock);
}

static void in_parent(void)
{
    pthread_mutex_unlock(&lock);
}

/* A new child has no fcntl() lock to lose, and its copy of a guard would keep that lock alive. */
static void in_child(void)
{
    while (!TAILQ_EMPTY(&parked))
        discard(TAILQ_FIRST(&parked));
    PD_EACH (struct pd_own_fd, own, &in_use) {
        if (own->guard >= 0)
            close(own->guard);
        own->guard = -1;
    }
    pthread_mutex_unlock(&lock);
}

static void handle_forks(void)
{
    pthread_atfork(before_fork, in_parent, in_child);
}

/* Returns the state of cancellation, for leave(). */
static int enter(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int cancellation;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    pthread_once(&once, handle_forks);
    pthread_mutex_lock(&lock);
    return cancellation;
}

static void leave(int cancellation)
{
    pthread_mutex_unlock(&lock);
    pthread_setcancelstate(cancellation, NULL);
}

static bool is_file_of(const struct pd_own_fd *own, const struct stat *status)
{
    return status->st_dev == own->device && status->st_ino == own->inode;
}

/* F_GETLK would not show the process's own locks. This shows the first lock, whoever holds it. */
static bool may_be_locked(int fd)
{
    struct flock any = {.l_type = F_WRLCK};
    if (fcntl(fd, F_OFD_GETLK, &any) == 0)
        return any.l_type != F_UNLCK;
    return errno != ENOLCK && errno != ENOSYS && errno != EOPNOTSUPP && errno != EINVAL;
}

/*
 * Another thread could take a lock between the check and the close:
 *
 *     this thread              another
 *     finds no lock
 *                              locks the file
 *     closes: the lock is gone
 *
 * So a guard holds an open file description lock from the check until its own close. The guard is
 * opened anew, since a child's copy of the region's descriptor would keep such a lock for good.
 */
static bool close_if_unlocked(struct pd_own_fd *own)
{
    if (may_be_locked(own->fd))
        return false;
    if (own->guard < 0)
        own->guard = reopen(own->fd, own->mode);
    struct flock whole = {.l_type = own->mode == O_RDONLY ? F_RDLCK : F_WRLCK};
    const bool has_guard = own->guard >= 0;
    if (has_guard && fcntl(own->guard, F_OFD_SETLK, &whole) != 0 && errno == EAGAIN)
        return false;
    if (may_be_locked(has_guard ? own->guard : own->fd)) {
        whole.l_type = F_UNLCK;
        if (has_guard)
            fcntl(own->guard, F_OFD_SETLK, &whole);
        return false;
    }
    discard(own);
    return true;
}

static bool is_programs_fd(const struct pd_own_fd *own, int fd)
{
    struct stat status;
    if (fstat(fd, &status) != 0 || !is_file_of(own, &status))
        return false;
    PD_EACH (const struct pd_own_fd, other, &parked)
        if (fd == other->fd || fd == other->guard)
            return false;
    return true;
}

/* If the program has closed the file, that dropped its locks, and what is left is another's. */
static bool program_has_closed(struct pd_own_fd *own)
{
    if (is_programs_fd(own, own->programs_fd))
        return false;
    DIR *const folder = opendir("/proc/thread-self/fd");
    if (!folder)
        return false;
    bool found = false;
    for (const struct dirent *entry; !found && (entry = readdir(folder));) {
        own->programs_fd = (int)strtol(entry->d_name, NULL, 10);
        found = is_programs_fd(own, own->programs_fd);
    }
    closedir(folder);
    return !found;
}

void pd_own_fd_release(struct pd_own_fd *own)
{
    const int cancellation = enter();
    TAILQ_REMOVE(&in_use, own, link);
    TAILQ_INSERT_HEAD(&parked, own, link);
    unsigned kept = 0;
    PD_EACH (struct pd_own_fd, each, &parked)
        if (!close_if_unlocked(each) && ++kept > FREELY_PARKED && program_has_closed(each))
            discard(each);
    leave(cancellation);
}

static struct pd_own_fd *unpark(const struct stat *status, int mode)
{
    /* A mere duplicate has the flags that the program has since given to its own descriptor. */
    PD_EACH (struct pd_own_fd, own, &parked) {
        if (is_file_of(own, status) &&
            (fcntl(own->fd, F_GETFL) & (O_ACCMODE | O_APPEND | O_DIRECT)) == mode) {
            TAILQ_REMOVE(&parked, own, link);
            return own;
        }
    }
    return NULL;
}

/* NULL with errno set on failure. It allocates first, since it could not close the file again. */
static struct pd_own_fd *make(int fd, const struct stat *status, int mode)
{
    struct pd_own_fd *const own = malloc(sizeof *own);
    if (!own)
        return NULL;
    /*
     * The kernel reports a failed writeback once for each open file. With a mere duplicate of the
     * descriptor, the program's own sync could consume the error before we see it.
     */
    const int fresh = reopen(fd, mode);
    *own = (struct pd_own_fd){.fd = fresh >= 0 ? fresh : fcntl(fd, F_DUPFD_CLOEXEC, 0),
                              .mode = mode,
                              .guard = -1,
                              .programs_fd = fd,
                              .device = status->st_dev,
                              .inode = status->st_ino};
    if (own->fd >= 0)
        return own;
    const int cause = errno;
    free(own);
    errno = cause;
    return NULL;
}

int pd_own_fd_open(int fd, int mode, struct pd_own_fd **own)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return -errno;
    const int cancellation = enter();
    struct pd_own_fd *taken = unpark(&status, mode);
    if (!taken)
        taken = make(fd, &status, mode);
    const int result = taken ? taken->fd : -errno;
    if (taken) {
        TAILQ_INSERT_TAIL(&in_use, taken, link);
        *own = taken;
    }
    leave(cancellation);
    return result;
}
