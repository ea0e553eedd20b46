/* SPDX-License-Identifier: MIT */
/* The helpers that host.h declares. */
#include "host.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { READ_WRITE = PROT_READ | PROT_WRITE, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS };

#define EVENT_MONITORS "auto", "strict", "userfaultfd"
const char *const all_monitors[] = {EVENT_MONITORS, "memhooks", "manual", "disabled", NULL};
const char *const caching_monitors[] = {EVENT_MONITORS, "memhooks", "manual", NULL};
const char *const detecting_monitors[] = {EVENT_MONITORS, "memhooks", NULL};
const char *const event_monitors[] = {EVENT_MONITORS, NULL};

size_t pages(size_t count)
{
    return count * (size_t)sysconf(_SC_PAGESIZE);
}

char *map(size_t len)
{
    char *const addr = mmap(NULL, len, READ_WRITE, ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(addr != MAP_FAILED);
    return addr;
}

void map_at(void *addr, size_t len)
{
    CHECK(mmap(addr, len, READ_WRITE, ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) == addr);
}

void unmap(void *addr, size_t len)
{
    CHECK_EQ(munmap(addr, len), 0);
}

char *map_apart(size_t len)
{
    char *const fence = mmap(NULL, len + pages(2), PROT_NONE, ANONYMOUS, -1, 0);
    CHECK(fence != MAP_FAILED);
    map_at(fence + pages(1), len);
    return fence + pages(1);
}

char *map_segment(size_t len)
{
    const int id = shmget(IPC_PRIVATE, len, 0600);
    if (id < 0)
        test_skip("no SysV memory: %s", strerror(errno));
    char *const addr = shmat(id, NULL, 0);
    shmctl(id, IPC_RMID, NULL);
    CHECK(addr != MAP_FAILED);
    return addr;
}

size_t count_threads(void)
{
    return read_number("/proc/self/status", "Threads:");
}

size_t count_descriptors(void)
{
    DIR *const folder = opendir("/proc/self/fd");
    CHECK(folder);
    size_t count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    return count - 1;
}

size_t read_number(const char *path, const char *label)
{
    char text[8192] = "";
    const int fd = open(path, O_RDONLY);
    CHECK(fd >= 0 && read(fd, text, sizeof text - 1) > 0);
    close(fd);
    const char *const found = strstr(text, label);
    CHECK(found);
    return strtoull(found + strlen(label), NULL, 10);
}

void expect_threads(size_t count)
{
    for (int tries = 0; tries < 10000 && count_threads() != count; tries++)
        usleep(1000);
    CHECK_EQ(count_threads(), count);
}

pid_t child_start(void)
{
    fflush(stdout);
    const pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return child;
}

void child_done(void)
{
    _exit(EXIT_SUCCESS);
}

void child_wait(pid_t child)
{
    int status;
    while (waitpid(child, &status, __WALL) != child)
        CHECK_EQ(errno, EINTR);
    if (WIFSIGNALED(status))
        FAIL("a child: %s", strsignal(WTERMSIG(status)));
    if (WEXITSTATUS(status) == 77)
        test_skip("as the child said");
    CHECK_EQ(WEXITSTATUS(status), 0);
}

size_t fork_copies(void)
{
    size_t *const answer =
        mmap(NULL, pages(1), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(answer != MAP_FAILED);
    const pid_t child = child_start();
    if (child == 0) {
        *answer = read_number("/proc/self/smaps_rollup", "Private_Dirty:") << 10;
        child_done();
    }
    child_wait(child);
    const size_t bytes = *answer;
    unmap(answer, pages(1));
    return bytes;
}

pthread_t thread_start(void *(*run)(void *), void *arg)
{
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, run, arg), 0);
    return thread;
}

void thread_join(pthread_t thread)
{
    CHECK_EQ(pthread_join(thread, NULL), 0);
}

void await(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0)
        CHECK_EQ(errno, EINTR);
}

static void *work(void *arg)
{
    struct worker *const worker = arg;
    uint64_t random = (uint64_t)(worker - worker->workers->each);
    while (!atomic_load(&worker->workers->stop)) {
        worker->step(worker->ctx, &random);
        /*
         * The pause lets a fork, or the test's main thread, get a CPU and the kernel's mmap lock.
         */
        if (++worker->steps % 16 == 0)
            usleep(200);
    }
    return NULL;
}

void workers_add(struct workers *workers, size_t threads, void (*step)(void *ctx, uint64_t *random),
                 void *ctx)
{
    while (threads--) {
        CHECK_OP(workers->count, <, COUNT_OF(workers->each));
        struct worker *const worker = &workers->each[workers->count++];
        *worker = (struct worker){.workers = workers, .step = step, .ctx = ctx};
        worker->thread = thread_start(work, worker);
    }
}

size_t rounds(size_t count)
{
    const char *const percent = getenv("TEST_PERCENT");
    return percent ? (count * strtoul(percent, NULL, 10) + 99) / 100 : count;
}

void workers_finish(struct workers *workers, size_t steps)
{
    for (size_t i = 0; i < workers->count; i++)
        while (workers->each[i].steps < rounds(steps))
            usleep(1000);
    atomic_store(&workers->stop, true);
    for (size_t i = 0; i < workers->count; i++)
        thread_join(workers->each[i].thread);
}

void step_map_and_unmap(void *unused, uint64_t *random)
{
    (void)unused;
    const size_t len = pages(1 + test_random(random) % 3);
    char *const buffer = map(len);
    buffer[0] = 1;
    CHECK_EQ(madvise(buffer, len, MADV_DONTNEED), 0);
    CHECK_EQ(buffer[0], 0);
    unmap(buffer, len);
}

/* A mask of 0 matches any value of the argument with this index. */
static void deny(long nr, uint32_t index, uint32_t mask, uint32_t argument, int error)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)nr, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
                 (uint32_t)offsetof(struct seccomp_data, args) + 8 * index),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, mask),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, argument, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (uint32_t)error),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const struct sock_fprog program = {COUNT_OF(code), code};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program) != 0)
        test_skip("no seccomp: %s", strerror(errno));
}

void deny_call(long nr, int error)
{
    deny(nr, 0, 0, 0, error);
}

void deny_userfaultfd(void)
{
    deny_call(SYS_userfaultfd, EPERM);
    deny(SYS_ioctl, 1, UINT32_MAX, _IO(UFFDIO, 0), EPERM);
}

void deny_maps_query(void)
{
    deny(SYS_ioctl, 1, UINT16_MAX, _IO('f', 17), ENOTTY);
}

void deny_populating(void)
{
    enum { POPULATE_READ = 22 };
    deny(SYS_madvise, 2, ~1U, POPULATE_READ, EINVAL);
}

bool has_maps_query(void)
{
    uint64_t query[13] = {sizeof query, 0, (uintptr_t)query};
    const int fd = open("/proc/self/maps", O_RDONLY);
    const bool works = syscall(SYS_ioctl, fd, _IOWR('f', 17, query), query) == 0;
    close(fd);
    return works;
}

int userfaultfd_register(int fd, void *addr, size_t len)
{
    struct uffdio_register range = {{(uintptr_t)addr, len}, UFFDIO_REGISTER_MODE_WP, 0};
    return syscall(SYS_ioctl, fd, UFFDIO_REGISTER, &range) == 0 ? 0 : -errno;
}

int open_userfaultfd(void)
{
    const int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | 1 /* UFFD_USER_MODE_ONLY */);
    if (fd < 0)
        return -1;
    struct uffdio_api api = {.api = UFFD_API};
    if (syscall(SYS_ioctl, fd, UFFDIO_API, &api) == 0 &&
        (api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP))
        return fd;
    close(fd);
    return -1;
}

void become_ordinary_user(void)
{
    if (geteuid() != 0)
        return;
    /* io_uring's lock limit is shared by all processes of a user. */
    const unsigned id = 40000 + (unsigned)getpid() % 20000;
    if (setgroups(0, NULL) != 0 || setgid(id) != 0 || setuid(id) != 0)
        test_skip("cannot leave root: %s", strerror(errno));
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

void set_limit(int resource, size_t value)
{
    struct rlimit limit;
    CHECK_EQ(getrlimit(resource, &limit), 0);
    limit.rlim_cur = value;
    if (setrlimit(resource, &limit) != 0)
        test_skip("cannot set resource limit %d to %zu: %s", resource, value, strerror(errno));
}
