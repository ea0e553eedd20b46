/* SPDX-License-Identifier: MIT */
/* planted SCENE: a program with one bug, or one that only looks as if it had one. */
#include "port.h"
#include "subject.h"

#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LARGE = 1 << 20, THREADS = 4, ROUNDS = 200 };

static struct port *port;
static char *buffer;
static uintptr_t key;

static bool sees_new_bytes(struct port *through, uintptr_t name, char *addr)
{
    static _Atomic uint64_t token;
    const uint64_t stored = ++token;
    *(volatile uint64_t *)addr = stored;
    return port_read(through, name, addr) == stored;
}

/* Registers the buffer and uses it once, rightly. */
static void hold(void *addr)
{
    buffer = addr;
    key = port_register(port, buffer, buffer_bytes());
    REQUIRE(sees_new_bytes(port, key, buffer));
}

static void use(char *addr)
{
    subject_saw(sees_new_bytes(port, key, addr));
}

static void run_thread(void *(*body)(void *), const pthread_attr_t *attributes)
{
    pthread_t thread;
    REQUIRE(pthread_create(&thread, attributes, body, NULL) == 0);
    REQUIRE(pthread_join(thread, NULL) == 0);
}

static void mappings(void)
{
    AT("registration", hold(map_buffer(NULL)));
    AT("release", munmap(buffer, buffer_bytes()));
    map_buffer(buffer);
    AT("use", use(buffer));
}

static void one_page(void)
{
    AT("registration", hold(map_buffer(NULL)));
    AT("release", madvise(buffer + 2 * page_bytes(), page_bytes(), MADV_DONTNEED));
    REQUIRE(sees_new_bytes(port, key, buffer + 2 * page_bytes() - 8));
    REQUIRE(sees_new_bytes(port, key, buffer + 3 * page_bytes()));
    AT("use", use(buffer + 3 * page_bytes() - 8));
}

static void advice(void)
{
    AT("registration", hold(map_buffer(NULL)));
    AT("release", discard(buffer));
    AT("use", use(buffer));
}

static void free_and_allocate_again(void)
{
    AT("registration", hold(aligned_alloc(page_bytes(), LARGE)));
    const uintptr_t old = (uintptr_t)buffer;
    AT("release", free(buffer));
    buffer = aligned_alloc(page_bytes(), LARGE);
    REQUIRE((uintptr_t)buffer == old);
    AT("use", use(buffer));
}

static void heap(void)
{
    mallopt(M_MMAP_THRESHOLD, LARGE / 2);
    free_and_allocate_again();
}

/* The tracer must not put anything of its own above the block. */
static void heap_top(void)
{
    mallopt(M_MMAP_THRESHOLD, 2 * LARGE);
    mallopt(M_TRIM_THRESHOLD, 0);
    char *const block = malloc(LARGE);
    AT("registration", hold(block + LARGE / 2));
    AT("release", free(block));
    char *volatile again = malloc(LARGE);
    REQUIRE(again + LARGE / 2 == buffer);
    AT("use", use(buffer));
}

static void allocators(void)
{
    if (!dlsym(RTLD_DEFAULT, "mallctl"))
        subject_skip("jemalloc is not loaded");
    free_and_allocate_again();
}

static void past_libc(void)
{
    AT("registration", hold(map_buffer(NULL)));
    AT("release", syscall(SYS_munmap, buffer, buffer_bytes()));
    map_buffer(buffer);
    AT("use", use(buffer));
}

static void assembly(void)
{
    AT("registration", hold(map_buffer(NULL)));
#if defined(__x86_64__)
    long result = SYS_madvise;
    __asm__ volatile("syscall"
                     : "+a"(result)
                     : "D"(buffer), "S"(buffer_bytes()), "d"(MADV_DONTNEED)
                     : "rcx", "r11", "memory");
#else
    subject_skip("written for x86-64");
#endif
    AT("use", use(buffer));
}

static char *attach_new_segment(void *addr)
{
    const int segment = shmget(IPC_PRIVATE, buffer_bytes(), 0600);
    char *const memory = shmat(segment, addr, 0);
    shmctl(segment, IPC_RMID, NULL);
    REQUIRE(memory != (void *)-1);
    return memory;
}

static void shared(void)
{
    AT("registration", hold(attach_new_segment(NULL)));
    AT("release", shmdt(buffer));
    attach_new_segment(buffer);
    AT("use", use(buffer));
}

/* The buffer lies so deep in the stack that glibc discards it when the thread ends. */
static void *hold_own_stack(void *unused)
{
    char local[LARGE];
    AT("registration", hold(local));
    return unused; /* NOLINT(clang-analyzer-core.StackAddressEscape): that is the bug */
}

static void *use_own_stack(void *unused)
{
    char local[LARGE];
    char *volatile same = local;
    REQUIRE(buffer > same - page_bytes() && buffer < same + page_bytes());
    AT("use", use(buffer + 2 * page_bytes()));
    return unused;
}

static void runtime(void)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 2 * LARGE);
    run_thread(hold_own_stack, &attributes);
    run_thread(use_own_stack, &attributes);
}

static void *release_buffer(void *unused)
{
    AT("release", munmap(buffer, buffer_bytes()));
    map_buffer(buffer);
    return unused;
}

static void threads(void)
{
    AT("registration", hold(map_buffer(NULL)));
    run_thread(release_buffer, NULL);
    AT("use", use(buffer));
}

static void ignore_event(void)
{
}

/* UCX overwrites libc's munmap, after the tracer has started. */
static void rivals(void)
{
    enum { UCM_EVENT_VM_UNMAPPED = 1 << 17 };
    void *const ucx = dlopen("libucs.so.0", RTLD_NOW | RTLD_GLOBAL);
    if (!ucx)
        subject_skip("UCX is not installed");
    int (*const subscribe)(int events, int priority, void (*handler)(void), void *argument) =
        dlsym(ucx, "ucm_set_event_handler");
    REQUIRE(subscribe && (char)subscribe(UCM_EVENT_VM_UNMAPPED, 0, ignore_event, NULL) == 0);
    mappings();
}

static void two_caches(void)
{
    struct port *const other = port_open();
    AT("registration", hold(map_buffer(NULL)));
    const uintptr_t first = port_register(other, buffer, buffer_bytes());
    AT("release", discard(buffer));
    port_deregister(other, first);
    REQUIRE(sees_new_bytes(other, port_register(other, buffer, buffer_bytes()), buffer));
    AT("use", use(buffer));
}

static int new_file(void)
{
    const int file = memfd_create("allocation", 0);
    REQUIRE(file >= 0 && ftruncate(file, (off_t)buffer_bytes()) == 0);
    return file;
}

static char *map_file(void *addr, int file)
{
    char *const memory = mmap(addr, buffer_bytes(), PROT_READ | PROT_WRITE,
                              MAP_SHARED | (addr ? MAP_FIXED : 0), file, 0);
    REQUIRE(memory != MAP_FAILED);
    return memory;
}

/* This imitates a driver that maps each allocation from a descriptor. */
static void device_memory(void)
{
    AT("registration", hold(map_file(NULL, new_file())));
    AT("release", map_file(buffer, new_file()));
    AT("use", use(buffer));
}

static void in_child(void)
{
    hold(map_buffer(NULL));
    const pid_t child = fork();
    if (child == 0) {
        port = port_open();
        advice();
        _exit(0);
    }
    REQUIRE(waitpid(child, NULL, 0) == child && sees_new_bytes(port, key, buffer));
}

/* A daemon closes all descriptors, the monitor's among them. */
static void closed_descriptors(void)
{
    for (int fd = STDERR_FILENO + 1; fd < 1024; fd++)
        close(fd);
    port = port_open();
    advice();
}

static void changed_ids(void)
{
    REQUIRE(setgid(getgid()) == 0);
    AT("registration", hold(map_buffer(NULL)));
    REQUIRE(setuid(getuid()) == 0);
    AT("release", discard(buffer));
    AT("use", use(buffer));
}

static void then_killed(void)
{
    advice();
    raise(SIGKILL);
}

static void then_waits(void)
{
    advice();
    for (int i = 0; i < 9; i++)
        sees_new_bytes(port, key, buffer);
    REQUIRE(read(STDIN_FILENO, &(char){0}, 1) == 0);
}

static void idle_release(void)
{
    hold(map_buffer(NULL));
    discard(buffer);
    port_deregister(port, key);
    hold(buffer);
    use(buffer);
}

static void failed_release(void)
{
    hold(map_buffer(NULL));
    REQUIRE(munmap(buffer + 1, buffer_bytes()) != 0);
    REQUIRE(madvise(buffer, buffer_bytes(), MADV_REMOVE) != 0);
    REQUIRE(madvise(buffer, buffer_bytes(), MADV_WILLNEED) == 0);
    use(buffer);
}

static void resized_in_place(void)
{
    const size_t size = buffer_bytes();
    hold(map_buffer(NULL));
    REQUIRE(mremap(buffer, size, size / 2, 0) == buffer);
    REQUIRE(mremap(buffer, size / 2, size, 0) == buffer);
    use(buffer);
}

static void same_file_again(void)
{
    const int file = new_file();
    hold(map_file(NULL, file));
    discard(buffer);
    REQUIRE(sees_new_bytes(port, key, buffer));
    REQUIRE(munmap(buffer, buffer_bytes()) == 0);
    use(map_file(buffer, file));
}

static void *churn(void *unused)
{
    struct port *const own = port_open();
    for (int round = 0; round < ROUNDS; round++) {
        char *const memory = map_buffer(NULL);
        const uintptr_t name = port_register(own, memory, buffer_bytes());
        REQUIRE(sees_new_bytes(own, name, memory));
        if (round % 2)
            port_deregister(own, name);
        munmap(memory, buffer_bytes());
        if (round % 2 == 0)
            port_deregister(own, name);
    }
    return unused;
}

/* Each thread keeps getting the addresses that another has just unmapped. */
static void shared_addresses(void)
{
    pthread_t all[THREADS];
    for (int i = 0; i < THREADS; i++)
        REQUIRE(pthread_create(&all[i], NULL, churn, NULL) == 0);
    for (int i = 0; i < THREADS; i++)
        REQUIRE(pthread_join(all[i], NULL) == 0);
    subject_saw(true);
}

int main(int argc, char **argv)
{
    static const struct scene scenes[] = {
        {"mappings", mappings},
        {"one-page", one_page},
        {"advice", advice},
        {"heap", heap},
        {"heap-top", heap_top},
        {"allocators", allocators},
        {"past-libc", past_libc},
        {"assembly", assembly},
        {"shared", shared},
        {"runtime", runtime},
        {"threads", threads},
        {"rivals", rivals},
        {"two-caches", two_caches},
        {"device-memory", device_memory},
        {"in-child", in_child},
        {"closed-descriptors", closed_descriptors},
        {"changed-ids", changed_ids},
        {"then-killed", then_killed},
        {"then-waits", then_waits},
        {"idle-release", idle_release},
        {"failed-release", failed_release},
        {"resized-in-place", resized_in_place},
        {"same-file-again", same_file_again},
        {"shared-addresses", shared_addresses},
        {NULL, NULL},
    };
    port = port_open();
    subject_play(scenes, argv[argc - 1]);
    return 0;
}
