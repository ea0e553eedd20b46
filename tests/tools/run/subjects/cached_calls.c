/* SPDX-License-Identifier: MIT */
/* cached-calls SCENE: a verbs program that registers for each transfer, on a real device. */
#include "loopback.h"
#include "subject.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LOCAL = IBV_ACCESS_LOCAL_WRITE, REMOTE = LOCAL | IBV_ACCESS_REMOTE_WRITE };
enum { ROUNDS = 40, THREADS = 4, NOBODY = 65534 };
#define MIB ((size_t)1 << 20)

static struct loopback loop;
static struct ibv_pd *pd;
static char *buffer, *inbox;

static struct ibv_mr *register_in(struct ibv_pd *domain, void *addr, size_t len, unsigned access)
{
    struct ibv_mr *const mr = AT("registration", ibv_reg_mr(domain, addr, len, access));
    REQUIRE(mr && mr->addr == addr && mr->length == len);
    REQUIRE(mr->pd == domain && mr->context == domain->context);
    return mr;
}

static void leave_idle(struct ibv_pd *domain, void *addr, size_t len)
{
    REQUIRE(ibv_dereg_mr(register_in(domain, addr, len, LOCAL)) == 0);
}

static int write_with(const struct ibv_mr *from, uint32_t rkey)
{
    const int error = loopback_transfer(&loop.near, IBV_WR_RDMA_WRITE, from->addr, from->lkey,
                                        inbox, rkey, (uint32_t)from->length);
    REQUIRE(!error || loopback_reconnect(&loop) == 0);
    return error;
}

static void transfer(char *from, size_t len, unsigned access)
{
    static char byte;
    struct ibv_mr *const source = register_in(pd, memset(from, ++byte, len), len, access);
    struct ibv_mr *const target = register_in(loop.far.pd, inbox, buffer_bytes(), REMOTE);
    REQUIRE(write_with(source, target->rkey) == 0 && memcmp(inbox, from, len) == 0);
    REQUIRE(ibv_dereg_mr(source) == 0 && ibv_dereg_mr(target) == 0);
}

/* The source gets new pages three times. */
static void repeat(void)
{
    for (int i = 0; i < ROUNDS; i++) {
        if (i && i % 10 == 0)
            syscall(SYS_madvise, buffer, buffer_bytes(), MADV_DONTNEED);
        transfer(buffer, buffer_bytes(), 0);
    }
}

static void slices(void)
{
    for (size_t i = 0; i < ROUNDS; i++)
        transfer(buffer + 100 * i, buffer_bytes() - 200 * i, IBV_ACCESS_RELAXED_ORDERING);
}

static void shared_pool(void)
{
    inbox = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(inbox != MAP_FAILED);
    repeat();
}

static void wait_for_input(void)
{
    repeat();
    REQUIRE(write(STDOUT_FILENO, "ready\n", 6) == 6 && getchar() == EOF);
}

static void old_key(void)
{
    struct ibv_mr *const target = register_in(loop.far.pd, inbox, buffer_bytes(), REMOTE);
    const uint32_t key = target->rkey;
    REQUIRE(ibv_dereg_mr(target) == 0);
    printf("the old key %s\n",
           write_with(register_in(pd, buffer, 8, 0), key) ? "is dead" : "works");
}

/* A region for memory windows is not cached, so the program's ibv_mr comes to stand for a real one.
 */
static void move(struct ibv_mr *mr)
{
    const int both = IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_ACCESS;
    char *const other = memset(map_buffer(NULL), 'm', 64);
    REQUIRE(ibv_rereg_mr(mr, both, NULL, (void *)page_bytes(), 64, 0) == IBV_REREG_MR_ERR_INPUT);
    REQUIRE(errno == EFAULT && munmap(mr->addr, mr->length) == 0);
    REQUIRE(ibv_rereg_mr(mr, both, NULL, other, 64, IBV_ACCESS_MW_BIND) == 0);
    REQUIRE(mr->addr == other && mr->length == 64 && mr->pd == pd);
    REQUIRE(write_with(mr, register_in(loop.far.pd, inbox, 64, REMOTE)->rkey) == 0);
    REQUIRE(inbox[63] == 'm' && ibv_dereg_mr(mr) == 0);
    puts("moved");
}

/* This needs the cache, since Soft-RoCE cannot register a region again. */
static void reregister(void)
{
    const int access = IBV_REREG_MR_CHANGE_ACCESS;
    struct ibv_mr *const source = register_in(pd, buffer, buffer_bytes(), 0);
    struct ibv_mr *const target = register_in(pd, inbox, buffer_bytes(), LOCAL);
    REQUIRE(ibv_rereg_mr(target, 1 << 20, NULL, NULL, 0, 0) == IBV_REREG_MR_ERR_INPUT);
    REQUIRE(errno == EINVAL);
    REQUIRE(ibv_rereg_mr(target, IBV_REREG_MR_CHANGE_PD, loop.far.pd, NULL, 0, 0) == 0);
    REQUIRE(write_with(source, target->rkey) == -EACCES);
    REQUIRE(ibv_rereg_mr(target, access, NULL, NULL, 0, REMOTE) == 0);
    const uint32_t key = target->rkey;
    REQUIRE(target->addr == inbox && write_with(source, key) == 0);
    REQUIRE(ibv_rereg_mr(target, access, NULL, NULL, 0, LOCAL) == 0);
    REQUIRE(write_with(source, key) == -EACCES && write_with(source, target->rkey) == -EACCES);
    REQUIRE(ibv_dereg_mr(target) == 0);
    move(source);
}

/* The only cached region of the buffer is the one that has the right. */
static void revoke_right(void)
{
    const struct ibv_mr *const source = register_in(pd, buffer, buffer_bytes(), 0);
    struct ibv_mr *const target = register_in(loop.far.pd, inbox, buffer_bytes(), REMOTE);
    const uint32_t key = target->rkey;
    REQUIRE(ibv_rereg_mr(target, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, LOCAL) == 0);
    printf("the old key %s\n", write_with(source, key) ? "is dead" : "works");
}

static void fork_and_wait(void (*child)(void))
{
    int status;
    const pid_t pid = fork();
    if (pid == 0) {
        child();
        _exit(0);
    }
    REQUIRE(waitpid(pid, &status, 0) == pid && status == 0);
}

static void nothing(void)
{
}

static void deallocate(void)
{
    for (int i = 0; i < 3; i++) {
        struct ibv_pd *const own = ibv_alloc_pd(loop.context);
        REQUIRE(own);
        leave_idle(own, inbox, buffer_bytes());
        struct ibv_mr *const held = register_in(own, buffer, buffer_bytes(), LOCAL);
        REQUIRE(ibv_dealloc_pd(own) == EBUSY);
        leave_idle(own, buffer, buffer_bytes());
        REQUIRE(ibv_dereg_mr(held) == 0 && ibv_dealloc_pd(own) == 0);
    }
    /* A fork unpins idle regions, so it would find any that had outlived their device. */
    char *const large = calloc(4, MIB);
    leave_idle(pd, large, 4 * MIB);
    register_in(pd, buffer, buffer_bytes(), LOCAL);
    REQUIRE(ibv_close_device(loop.context) == 0);
    fork_and_wait(nothing);
    free(large);
}

static void transfer_in_child(void)
{
    REQUIRE(buffer[0] == inbox[0]); /* neither is a hole */
    REQUIRE(loopback_open(getenv("PINDOWN_TEST_DEVICE"), &loop) == 0);
    pd = loop.near.pd;
    for (int i = 0; i < ROUNDS / 2; i++)
        transfer(buffer, buffer_bytes(), 0);
}

static void forks(void)
{
    REQUIRE(ibv_fork_init() == 0);
    for (int i = 0; i < ROUNDS / 2; i++) {
        transfer(buffer, buffer_bytes(), 0);
        if (i == 5)
            fork_and_wait(transfer_in_child);
    }
}

static void print_result(const char *what, struct ibv_mr *mr)
{
    printf("%s: %s\n", what, mr ? "registered" : strerror(errno));
    REQUIRE(!mr || ibv_dereg_mr(mr) == 0);
}

static void pass_through(void)
{
    for (int i = 0; i < 2; i++) {
        print_result("an iova", ibv_reg_mr_iova(pd, buffer, buffer_bytes(), MIB, LOCAL));
        print_result("from zero", ibv_reg_mr(pd, buffer, buffer_bytes(), IBV_ACCESS_ZERO_BASED));
        print_result("windows", ibv_reg_mr(pd, buffer, buffer_bytes(), LOCAL | IBV_ACCESS_MW_BIND));
        print_result("on demand", ibv_reg_mr(pd, buffer, buffer_bytes(), IBV_ACCESS_ON_DEMAND));
        print_result("a dma-buf", ibv_reg_dmabuf_mr(pd, 0, 8, (uintptr_t)buffer, -1, 0));
        print_result("no local write", ibv_reg_mr(pd, buffer, 8, IBV_ACCESS_REMOTE_WRITE));
        print_result("no length", ibv_reg_mr(pd, buffer, 0, 0));
        print_result("a hole", ibv_reg_mr(pd, (void *)page_bytes(), 8, 0));
        print_result("read-only", ibv_reg_mr(pd, "text", 4, LOCAL));
    }
}

/* Idle regions have a third of the limit when each of the large ones is asked for. */
static void lock_limit(void)
{
    char *const memory = calloc(16, MIB);
    REQUIRE(memory && setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){9 * MIB, 9 * MIB}) == 0);
    REQUIRE(getuid() != 0 || setuid(NOBODY) == 0);
    for (unsigned windows = 0; windows <= IBV_ACCESS_MW_BIND; windows += IBV_ACCESS_MW_BIND) {
        leave_idle(pd, memory, 3 * MIB);
        leave_idle(pd, memory, 3 * MIB);
        REQUIRE(ibv_dereg_mr(register_in(pd, memory + 4 * MIB, 8 * MIB, LOCAL | windows)) == 0);
    }
}

/* libfabric's EFA provider needs each live region to have a key of its own. */
static void as_efa(void)
{
    loop.context->device->node_type = IBV_NODE_UNSPECIFIED;
    for (int i = 0; i < 3; i++) {
        struct ibv_mr *const whole = register_in(pd, buffer, buffer_bytes(), REMOTE);
        struct ibv_mr *const part = register_in(pd, buffer, page_bytes(), REMOTE);
        REQUIRE(whole->rkey != part->rkey && ibv_dereg_mr(part) == 0 && ibv_dereg_mr(whole) == 0);
    }
}

static void *use_domains(void *unused)
{
    for (int i = 0; i < ROUNDS / 4; i++) {
        struct ibv_pd *const own = ibv_alloc_pd(loop.context);
        REQUIRE(own);
        for (int j = 0; j < 4; j++)
            leave_idle(j % 2 ? own : pd, buffer, buffer_bytes());
        REQUIRE(ibv_dealloc_pd(own) == 0);
    }
    return unused;
}

/* The process must end with its last thread. */
static void threads(void)
{
    for (int i = 0; i < THREADS; i++)
        REQUIRE(pthread_create(&(pthread_t){0}, NULL, use_domains, NULL) == 0);
    pthread_exit(NULL);
}

int main(int argc, char **argv)
{
    static const struct scene scenes[] = {
        {"repeat", repeat},
        {"slices", slices},
        {"shared-pool", shared_pool},
        {"wait", wait_for_input},
        {"old-key", old_key},
        {"reregister", reregister},
        {"revoke", revoke_right},
        {"deallocate", deallocate},
        {"forks", forks},
        {"pass-through", pass_through},
        {"lock-limit", lock_limit},
        {"as-efa", as_efa},
        {"threads", threads},
        {NULL, NULL},
    };
    if (loopback_open(getenv("PINDOWN_TEST_DEVICE"), &loop) != 0)
        subject_skip(loopback_error());
    pd = loop.near.pd;
    buffer = map_buffer(NULL);
    inbox = map_buffer(NULL);
    subject_play(scenes, argv[argc - 1]);
    return 0;
}
