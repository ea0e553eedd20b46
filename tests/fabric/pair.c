/* SPDX-License-Identifier: MIT */
/* The endpoints and helpers that pair.h declares. */
#include "pair.h"
#include "support/netns.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <rdma/fi_domain.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Starts libfabric once for all cases, and takes back the signals that its PSM providers took. */
__attribute__((constructor)) static void start_libfabric(void)
{
    const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGABRT, SIGINT, SIGTERM};
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++)
        signal(signals[i], SIG_DFL);
    setenv("FI_PROVIDER", on_verbs() ? "verbs,ofi_rxm" : "tcp,ofi_rxm", 1);
    /* rxm's 4,096 buffers for each endpoint would be most of each case's time. */
    setenv("FI_OFI_RXM_MSG_RX_SIZE", "512", 0);
    struct fi_param *params;
    int count;
    /* A child may not use the verbs devices that its parent opened. */
    if (!on_verbs() && fi_getparams(&params, &count) == 0)
        fi_freeparams(params);
}

void check_fails(int result, int error, const char *text, const char *call, const char *file,
                 int line)
{
    if (result != error || !strstr(pindown_last_error(), text))
        test_fail(file, line, "%s: %d \"%s\", not %d \"%s\"", call, result, pindown_last_error(),
                  error, text);
}

bool on_verbs(void)
{
    return getenv("PINDOWN_TEST_ADDR") != NULL;
}

struct pindown_fabric_options default_options(void)
{
    static char address[PINDOWN_ADDRESS_SIZE];
    if (!address[0])
        snprintf(address, sizeof address, "%s:0",
                 on_verbs() ? getenv("PINDOWN_TEST_ADDR") : "127.0.0.1");
    return (struct pindown_fabric_options){.size = sizeof(struct pindown_fabric_options),
                                           .listen = address,
                                           .reconnect_ms = on_verbs() ? 20000 : 0};
}

struct pindown_fabric_options impatient_options(void)
{
    struct pindown_fabric_options options = default_options();
    options.reconnect_ms = on_verbs() ? 1500 : 400;
    return options;
}

struct pindown_fabric *open_endpoint(struct pindown_fabric_options options)
{
    struct pindown_fabric *fabric = NULL;
    CHECK_OK(pindown_fabric_open(&options, &fabric));
    CHECK(strstr(info_of(fabric).provider, on_verbs() ? "verbs;ofi_rxm" : "tcp"));
    return fabric;
}

struct fid_domain *open_bare_domain(void)
{
    struct fi_info *const hints = fi_allocinfo(), *info = NULL;
    struct fid_fabric *fabric = NULL;
    struct fid_domain *domain = NULL;
    CHECK(hints);
    hints->ep_attr->type = FI_EP_MSG;
    hints->fabric_attr->prov_name = strdup("verbs");
    hints->mode = ~UINT64_C(0);
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    CHECK_EQ(fi_getinfo(FI_VERSION(1, 13), NULL, NULL, 0, hints, &info), 0);
    CHECK_EQ(fi_fabric(info->fabric_attr, &fabric, NULL), 0);
    CHECK_EQ(fi_domain(fabric, info, &domain, NULL), 0);
    return domain;
}

struct pindown_fabric_info info_of(struct pindown_fabric *fabric)
{
    struct pindown_fabric_info info = {.size = sizeof info};
    CHECK_OK(pindown_fabric_describe(fabric, &info));
    return info;
}

struct pindown_stats stats_of(struct pindown_fabric *fabric)
{
    struct pindown_stats stats = {.size = sizeof stats};
    CHECK_OK(pindown_stats(pindown_fabric_cache(fabric), &stats));
    return stats;
}

/* This takes the least of several samples, since a ping holds a registration for a moment. */
uint64_t pins_held(struct pindown_fabric *fabric)
{
    uint64_t least = UINT64_MAX;
    for (int look = 0; look < (on_verbs() ? 10 : 1); look++) {
        serve_for(fabric, on_verbs() ? 10 : 0);
        CHECK_OK(pindown_trim(pindown_fabric_cache(fabric)));
        const uint64_t regions = stats_of(fabric).regions;
        least = regions < least ? regions : least;
    }
    return least;
}

struct pindown_completion next_completion(struct pindown_fabric *fabric)
{
    struct pindown_completion completion;
    int count;
    while ((count = pindown_fabric_poll(fabric, 1, -1, &completion)) == 0)
        ;
    CHECK_EQ(count, 1);
    return completion;
}

static int64_t now_ms(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

void serve_for(struct pindown_fabric *fabric, int ms)
{
    const int64_t end = now_ms() + ms;
    for (int64_t left = ms; left >= 0; left = end - now_ms() - 1)
        CHECK_EQ(pindown_fabric_poll(fabric, 0, (int)left, NULL), 0);
}

static void *pump_run(void *arg)
{
    struct pump *const pump = arg;
    while (!atomic_load(&pump->stop))
        pindown_fabric_poll(pump->fabric, 0, -1, NULL);
    return NULL;
}

void pump_start(struct pump *pump, struct pindown_fabric *fabric)
{
    pump->fabric = fabric;
    atomic_init(&pump->stop, false);
    CHECK_EQ(pthread_create(&pump->thread, NULL, pump_run, pump), 0);
}

void pump_stop(struct pump *pump)
{
    if (atomic_exchange(&pump->stop, true))
        return;
    pindown_fabric_wake(pump->fabric);
    pthread_join(pump->thread, NULL);
}

void pair_connect(struct pair *pair)
{
    struct pindown_completion hello;
    CHECK_OK(pindown_fabric_connect(pair->a, info_of(pair->b).address.text, LONG_MS, &pair->to_b));
    CHECK_OK(pindown_fabric_inject_tagged(pair->a, pair->to_b, UINT64_MAX, NULL, 0));
    CHECK_OK(pindown_fabric_recv_tagged_wait(pair->b, PINDOWN_ANY_PEER, UINT64_MAX, 0, NULL, 0,
                                             LONG_MS, &hello));
    pair->to_a = hello.peer;
}

void pair_open(struct pair *pair, struct pindown_fabric_options options)
{
    pair->a = open_endpoint(options);
    pair->b = open_endpoint(options);
    pump_start(&pair->pump_a, pair->a);
    pump_start(&pair->pump_b, pair->b);
    pair_connect(pair);
}

void pair_close(struct pair *pair)
{
    CHECK_EQ(info_of(pair->a).operations + info_of(pair->b).operations, 0);
    pump_stop(&pair->pump_a);
    CHECK_OK(pindown_fabric_close(pair->a));
    pump_stop(&pair->pump_b);
    CHECK_OK(pindown_fabric_close(pair->b));
}

struct pindown_remote *pair_remote(const struct pair *pair, const struct pindown_region *region)
{
    unsigned char descriptor[PINDOWN_DESCRIPTOR_SIZE];
    struct pindown_remote *remote = NULL;
    pindown_region_descriptor(region, descriptor);
    CHECK_OK(pindown_remote_open(pair->a, pair->to_b, descriptor, sizeof descriptor, &remote));
    return remote;
}

struct child child_start(void (*run)(int fd))
{
    int fds[2];
    CHECK_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds), 0);
    const pid_t pid = fork();
    CHECK(pid >= 0);
    close(fds[pid != 0]);
    if (pid == 0) {
        run(fds[1]);
        _exit(0);
    }
    return (struct child){pid, fds[0]};
}

void child_stop(const struct child *child)
{
    int status;
    kill(child->pid, SIGSTOP);
    CHECK(waitpid(child->pid, &status, WUNTRACED) == child->pid && WIFSTOPPED(status));
}

void child_kill(const struct child *child)
{
    int status;
    kill(child->pid, SIGKILL);
    CHECK(waitpid(child->pid, &status, 0) == child->pid && WIFSIGNALED(status));
    close(child->fd);
}

void child_finish(const struct child *child)
{
    int status;
    CHECK_EQ(waitpid(child->pid, &status, 0), child->pid);
    CHECK_EQ(status, 0);
    close(child->fd);
}

void enter_own_network(void)
{
    const char *const refusal = netns_isolate();
    if (refusal)
        test_skip("%s", refusal);
    setenv("PATH", "/usr/sbin:/usr/bin:/sbin:/bin", 1);
}

void tell(int fd, const void *bytes, size_t len)
{
    CHECK_EQ(send(fd, bytes, len, MSG_NOSIGNAL), len);
}

void hear(int fd, void *bytes, size_t len)
{
    CHECK_EQ(recv(fd, bytes, len, MSG_WAITALL), len);
}

void tell_address(int fd, struct pindown_fabric *fabric)
{
    const struct pindown_address address = info_of(fabric).address;
    tell(fd, &address, sizeof address);
}

uint64_t connect_to_told(int fd, struct pindown_fabric *fabric)
{
    struct pindown_address address;
    uint64_t peer = 0;
    hear(fd, &address, sizeof address);
    CHECK_OK(pindown_fabric_connect(fabric, address.text, LONG_MS, &peer));
    return peer;
}

int make_file(off_t len)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/fabric-XXXXXX",
             getenv("TEST_DISK") ? getenv("TEST_DISK") : ".");
    const int fd = mkostemp(path, O_CLOEXEC);
    struct statfs fs;
    CHECK(fd >= 0 && unlink(path) == 0 && ftruncate(fd, len) == 0 && fstatfs(fd, &fs) == 0);
    if (fs.f_type == TMPFS_MAGIC)
        test_skip("the folder is in memory: set TEST_DISK");
    return fd;
}

unsigned char *make_buffer(size_t len, uint64_t seed)
{
    void *const buffer =
        mmap(NULL, len + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(buffer != MAP_FAILED);
    if (seed)
        fill(buffer, len, seed);
    return buffer;
}

void free_buffer(void *buffer, size_t len)
{
    CHECK_EQ(munmap(buffer, len + 1), 0);
}

static uint64_t word_at(size_t offset, uint64_t seed)
{
    return seed ? (offset + seed * 0x10001 + 1) * UINT64_C(0x9e3779b97f4a7c15) | 1 : 0;
}

void fill(void *buffer, size_t len, uint64_t seed)
{
    const size_t whole = len - len % 8;
    for (size_t at = 0; at < whole; at += 8)
        memcpy((char *)buffer + at, &(uint64_t){word_at(at, seed)}, 8);
    memcpy((char *)buffer + whole, &(uint64_t){word_at(whole, seed)}, len % 8);
}

bool holds(const void *buffer, size_t len, uint64_t seed)
{
    const size_t whole = len - len % 8;
    for (size_t at = 0; at < whole; at += 8)
        if (memcmp((const char *)buffer + at, &(uint64_t){word_at(at, seed)}, 8) != 0)
            return false;
    return memcmp((const char *)buffer + whole, &(uint64_t){word_at(whole, seed)}, len % 8) == 0;
}
