/* SPDX-License-Identifier: MIT */
/* Endpoints for tests: verbs at PINDOWN_TEST_ADDR if that is set, else tcp on loopback. */
#ifndef TESTS_FABRIC_PAIR_H
#define TESTS_FABRIC_PAIR_H

#include "support/harness.h"

#include <errno.h>
#include <pindown/fabric.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/types.h>

enum {
    LONG_MS = 50000, /* a time limit that only a hang reaches */
    KIB = 1024,
    MIB = 1024 * KIB,
    READ_WRITE = PINDOWN_REMOTE_READ | PINDOWN_REMOTE_WRITE,
};

#define CHECK_FAILS(call, error, text) check_fails(call, error, text, #call, __FILE__, __LINE__)
void check_fails(int result, int error, const char *text, const char *call, const char *file,
                 int line);

bool on_verbs(void);
struct pindown_fabric_options default_options(void);
/* Notices a dead peer sooner than the default does. */
struct pindown_fabric_options impatient_options(void);
struct pindown_fabric *open_endpoint(struct pindown_fabric_options options);
/* A verbs domain, as another library in the process would open one. */
struct fid_domain *open_bare_domain(void);
struct pindown_fabric_info info_of(struct pindown_fabric *fabric);
struct pindown_stats stats_of(struct pindown_fabric *fabric);
/* The registrations that are left after a trim. */
uint64_t pins_held(struct pindown_fabric *fabric);
struct pindown_completion next_completion(struct pindown_fabric *fabric);
void serve_for(struct pindown_fabric *fabric, int ms);

/* A thread that serves an endpoint's peers, and leaves its completions alone. */
struct pump {
    struct pindown_fabric *fabric;
    pthread_t thread;
    atomic_bool stop;
};
void pump_start(struct pump *pump, struct pindown_fabric *fabric);
void pump_stop(struct pump *pump);

/* Two connected endpoints, both pumped. */
struct pair {
    struct pindown_fabric *a, *b;
    uint64_t to_b, to_a;
    struct pump pump_a, pump_b;
};
void pair_open(struct pair *pair, struct pindown_fabric_options options);
void pair_connect(struct pair *pair);
void pair_close(struct pair *pair);
/* Opens a region of b's at a. */
struct pindown_remote *pair_remote(const struct pair *pair, const struct pindown_region *region);

/* A process that the test talks to over a socket. Start it before opening any endpoint. */
struct child {
    pid_t pid;
    int fd;
};
struct child child_start(void (*run)(int fd));
void child_stop(const struct child *child);
void child_kill(const struct child *child);
void child_finish(const struct child *child);
void tell(int fd, const void *bytes, size_t len);
void hear(int fd, void *bytes, size_t len);
void tell_address(int fd, struct pindown_fabric *fabric);
uint64_t connect_to_told(int fd, struct pindown_fabric *fabric);

/* Moves the case into a new network namespace that has only loopback, or skips it. */
void enter_own_network(void);

/* A nameless file in TEST_DISK, or in the current folder. */
int make_file(off_t len);
/* Fresh pages that hold the pattern of a seed. Seed 0 is all zeros. */
unsigned char *make_buffer(size_t len, uint64_t seed);
void free_buffer(void *buffer, size_t len);
void fill(void *buffer, size_t len, uint64_t seed);
bool holds(const void *buffer, size_t len, uint64_t seed);

#endif
