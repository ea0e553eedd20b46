/* SPDX-License-Identifier: MIT */
/*
 * A backend that pins nothing, records what the cache asks of it, and fails when told to. Each case
 * has a process of its own, so there is one recorder and one cache, and nothing needs cleaning up.
 */
#ifndef TESTS_RECORDER_H
#define TESTS_RECORDER_H

#include "host.h"

#include <pindown/pindown.h>

#include <errno.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>

enum { MAX_PINS = 1 << 16 };
enum {
    REMOTE = PINDOWN_REMOTE_READ | PINDOWN_REMOTE_WRITE | PINDOWN_REMOTE_ATOMIC,
    ALL_RIGHTS = REMOTE | PINDOWN_LOCAL_WRITE,
};

/* What a handle points to. */
struct pin {
    char *addr;
    size_t len;
    unsigned access, flags;
    _Atomic bool live;
};

struct recorder {
    /* Set before the open. */
    struct pindown_backend backend;
    struct pindown_options options;
    /* These are optional. They run first, and an error from them fails the pin or unpin. */
    int (*before_pin)(const struct pindown_request *req);
    int (*before_unpin)(const struct pin *pin);
    _Atomic size_t count, live, most_live, live_bytes, most_bytes;
    struct pin pins[MAX_PINS];
};

extern struct recorder recorder;
extern struct pindown_cache *cache;
extern size_t page;

int try_open(void);

/* Skips the case if the monitor does not work here, or if "auto" finds none. */
void open_cache(enum pindown_monitor monitor);

/* Private pages between two inaccessible ones. */
char *map_pages(size_t count);
char *map_pages_as(size_t count, int protection, int flags);

/* Replaces pages by a call that both the hooks and the userfaultfd see. */
void replace_pages(char *addr, size_t len);

/* The gets check that a live registration covers the range and has the rights. */
int try_get(void *addr, size_t len, unsigned access, unsigned flags, struct pindown_ref **ref);
struct pindown_ref *hold(void *addr, size_t len, unsigned access);
struct pindown_ref *hold_with(void *addr, size_t len, unsigned access, unsigned flags);

/* Gets and puts the range, and returns the registration that served it. */
const struct pin *use(void *addr, size_t len, unsigned access);

/* Whether a get would be a hit. */
bool cached(void *addr, size_t len, unsigned access);

const struct pin *pin_of(const struct pindown_ref *ref);
struct pindown_stats stats(void);

/* Checks that the call fails with this error, and that its message has this text. */
#define CHECK_FAILS(call, error, text)                                                             \
    do {                                                                                           \
        pindown_fail(0, "-");                                                                      \
        CHECK_EQ(call, error);                                                                     \
        if (strlen(pindown_last_error()) < 5 || !strstr(pindown_last_error(), text))               \
            FAIL("%s: '%s' does not say '%s'", #call, pindown_last_error(), text);                 \
    } while (0)

#endif
