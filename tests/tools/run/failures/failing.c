/* SPDX-License-Identifier: MIT */
/* failing-DEVICE SCENE...: plays each scene in a process of its own. */
#include "failing.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RETRIES = 5000, FIRST_SPARE_USER = 1 << 30 };

const char *scene_name;

char *map_pages(size_t count, int protection)
{
    char *const pages = mmap(NULL, count * page_bytes(), protection,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(pages != MAP_FAILED);
    madvise(pages, count * page_bytes(), MADV_NOHUGEPAGE); /* io_uring would charge all of one */
    return pages;
}

static void set_lock_limit(size_t soft_pages, size_t hard_pages)
{
    const struct rlimit limit = {soft_pages * page_bytes(), hard_pages * page_bytes()};
    if (setrlimit(RLIMIT_MEMLOCK, &limit) != 0)
        subject_skip("the hard lock limit is too low");
}

static void become_user(void)
{
    if (setuid(FIRST_SPARE_USER + (uid_t)getpid()) != 0)
        subject_skip("only root can become a user whose lock limit no other test shares");
    REQUIRE(prctl(PR_SET_DUMPABLE, 1) == 0); /* as after exec */
}

void become_limited_user(void)
{
    become_user();
    set_lock_limit(LOCK_LIMIT_PAGES, LOCK_LIMIT_PAGES);
}

static int pin_pages(size_t count)
{
    return device_pin(map_pages(count, PROT_READ | PROT_WRITE), count * page_bytes());
}

/* Prints the address that the report must name. */
static char *expect(char *addr)
{
    dprintf(STDOUT_FILENO, "%s at %p !\n", scene_name, (void *)addr);
    return addr;
}

static void hole(void)
{
    device_open();
    char *const buffer = map_buffer(NULL);
    REQUIRE(munmap(expect(buffer + 2 * page_bytes()), page_bytes()) == 0);
    FAILS(EFAULT, device_pin(buffer, buffer_bytes()));
}

static char *with_protected_page(int protection)
{
    char *const buffer = map_buffer(NULL);
    REQUIRE(mprotect(expect(buffer + page_bytes()), page_bytes(), protection) == 0);
    return buffer;
}

static void read_only(void)
{
    device_open();
    FAILS(EFAULT, device_pin(with_protected_page(PROT_READ), buffer_bytes()));
}

static void guard_page(void)
{
    device_open();
    FAILS(EFAULT, device_pin(with_protected_page(PROT_NONE), buffer_bytes()));
}

static char *map_file(int fd, size_t file_bytes)
{
    REQUIRE(fd >= 0 && ftruncate(fd, (off_t)file_bytes) == 0);
    char *const buffer = mmap(NULL, buffer_bytes(), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    REQUIRE(buffer != MAP_FAILED);
    return buffer;
}

/* The file's name would clear a terminal, and is not UTF-8. */
static void disk_file(void)
{
    device_open();
    char name[] = "data\033[2J\xff-XXXXXX";
    char *const buffer = expect(map_file(mkstemp(name), buffer_bytes()));
    const int error = AT(scene_name, device_pin(buffer, buffer_bytes()));
    REQUIRE(unlink(name) == 0);
    if (!error)
        subject_skip("this kernel pins the files of the current directory");
}

static void short_file(void)
{
    device_open();
    char *const buffer = map_file(memfd_create("short", 0), page_bytes());
    expect(buffer + buffer_bytes() - 1);
    FAILS(EFAULT, device_pin(buffer, buffer_bytes()));
}

/* Shared memory can be pinned, so what follows it is at fault. */
static void after_shared_memory(void)
{
    device_open();
    char name[] = "/dev/shm/pindown-XXXXXX";
    char *const buffer = map_file(mkstemp(name), buffer_bytes());
    REQUIRE(unlink(name) == 0);
    REQUIRE(mmap(buffer + page_bytes(), page_bytes(), PROT_READ | PROT_WRITE,
                 MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
    REQUIRE(mprotect(expect(buffer + 3 * page_bytes()), page_bytes(), PROT_READ) == 0);
    FAILS(EFAULT, device_pin(buffer, buffer_bytes()));
}

/* With no descriptor for /proc there is no evidence, and so there must be no cause. */
static void no_descriptors(void)
{
    device_open();
    char *const buffer = map_pages(1, PROT_READ);
    REQUIRE(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0}) == 0);
    FAILS(EFAULT, device_pin(buffer, 1));
}

static void lock_limit(void)
{
    become_limited_user();
    device_open();
    for (size_t i = 0; i < 4; i++)
        REQUIRE(AT("second-holder", pin_pages(10)) == 0);
    REQUIRE(pin_pages(1) == 0);
    REQUIRE(AT("first-holder", pin_pages(100)) == 0);
    REQUIRE(AT("third-holder", pin_pages(20)) == 0);
    FAILS(ENOMEM, pin_pages(100));
}

static void soft_limit(void)
{
    become_user();
    set_lock_limit(LOCK_LIMIT_PAGES / 2, LOCK_LIMIT_PAGES);
    device_open();
    FAILS(ENOMEM, pin_pages(LOCK_LIMIT_PAGES));
}

/* The root of a user namespace has CAP_IPC_LOCK, but the kernel does not honour it. */
static void container_root(void)
{
    become_limited_user();
    if (unshare(CLONE_NEWUSER) != 0)
        subject_skip("user namespaces are not allowed here");
    device_open();
    FAILS(ENOMEM, pin_pages(LOCK_LIMIT_PAGES + 1));
}

static void pin_gpu_memory(const char *allocator)
{
    void *const driver = dlopen(getenv("LIBCUDA"), RTLD_NOW);
    REQUIRE(driver);
    int (*const init)(unsigned) = dlsym(driver, "cuInit");
    int (*const retain)(void **, int) = dlsym(driver, "cuDevicePrimaryCtxRetain");
    int (*const push)(void *) = dlsym(driver, "cuCtxPushCurrent_v2");
    int (*const allocate)(void **, size_t, unsigned) = dlsym(driver, allocator);
    void *context, *memory;
    REQUIRE(init(0) == 0 && retain(&context, 0) == 0 && push(context) == 0);
    REQUIRE(allocate(&memory, buffer_bytes(), 1) == 0);
    device_open();
    FAILS(EFAULT, device_pin(memory, buffer_bytes()));
}

static void gpu(void)
{
    pin_gpu_memory("cuMemAlloc_v2");
}

static void gpu_managed(void)
{
    pin_gpu_memory("cuMemAllocManaged");
}

static void retry(size_t step)
{
    device_open();
    char *const buffer = map_pages(PAGE_COUNT, PROT_READ);
    for (size_t i = 0; i < RETRIES; i++)
        REQUIRE(device_pin(buffer + i * step, 1) == EFAULT);
}

static void same_again(void)
{
    AT(scene_name, retry(0));
}

static void others_again(void)
{
    AT(scene_name, retry(1));
}

static void two_causes(void)
{
    device_open();
    char *const buffers[] = {map_pages(1, PROT_READ), map_pages(1, PROT_NONE)};
    for (volatile size_t i = 0; i < 6; i++) /* an unrolled loop would be several call sites */
        FAILS(EFAULT, device_pin(buffers[i % 2], 1));
}

static void *pin_while_cancelled(void *returned)
{
    char *const buffer = with_protected_page(PROT_READ);
    REQUIRE(pthread_cancel(pthread_self()) == 0);
    *(bool *)returned = device_pin(buffer, buffer_bytes()) == EFAULT;
    return NULL;
}

static void cancelled(void)
{
    device_open();
    pthread_t thread;
    bool returned = false;
    REQUIRE(pthread_create(&thread, NULL, pin_while_cancelled, &returned) == 0);
    REQUIRE(pthread_join(thread, NULL) == 0 && returned);
}

static void hang(void)
{
    read_only();
    REQUIRE(read(STDIN_FILENO, &(char){0}, 1) == 0);
}

static void play(const char *name)
{
    static const struct scene scenes[] = {
        {"hole", hole},
        {"read-only", read_only},
        {"guard-page", guard_page},
        {"disk-file", disk_file},
        {"short-file", short_file},
        {"after-shared-memory", after_shared_memory},
        {"no-descriptors", no_descriptors},
        {"lock-limit", lock_limit},
        {"soft-limit", soft_limit},
        {"container-root", container_root},
        {"gpu", gpu},
        {"gpu-managed", gpu_managed},
        {"same-again", same_again},
        {"others-again", others_again},
        {"two-causes", two_causes},
        {"cancelled", cancelled},
        {"hang", hang},
        {NULL, NULL},
    };
    const struct scene *scene = scenes;
    while (scene->name && strcmp(scene->name, name) != 0)
        scene++;
    scene_name = name;
    subject_play(scene->name ? scene : device_scenes, name);
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        const pid_t child = fork();
        if (child == 0) {
            dprintf(STDOUT_FILENO, "%s pid %d !\n", argv[i], getpid());
            play(argv[i]);
            _exit(0);
        }
        int status;
        REQUIRE(child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status));
        if (WEXITSTATUS(status))
            return WEXITSTATUS(status);
    }
    return 0;
}
