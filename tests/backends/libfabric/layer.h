/* SPDX-License-Identifier: MIT */
/*
 * A layer over a real tcp domain, which imitates other providers. It records each call, and can
 * fail it. Link with --wrap=calloc,--wrap=getrandom.
 */
#ifndef TESTS_LIBFABRIC_LAYER_H
#define TESTS_LIBFABRIC_LAYER_H

#include "net.h"

#include <rdma/fi_endpoint.h>

enum { RAW_SIZE = 24, RAW_BASE = 0x5000 };

struct region {
    struct fid_mr mr;
    struct fid_mr *real;
    struct fid *bound;
    struct fi_mr_attr attr;
    uint64_t flags;
    bool enabled;
};

struct own_cache {
    int registrations, hit; /* registration number hit gets the key of the one before */
    uint64_t last_key;
};

struct fault {
    int calls, first, last, error; /* calls number first to last fail */
    bool close_frees;
};

extern struct net *net;
extern struct fid_domain layer;
extern struct fid_ep endpoint;
extern struct pindown_cache *cache;
extern int open_regions;
extern struct own_cache own_cache;
extern struct fault fault;

/* If set, this sees each registration first, and can refuse it with an error. */
extern int (*before_registering)(const struct fi_mr_attr *attr);

void set_up(int mr_mode, size_t key_size, const char *provider);
int open_cache(const struct pindown_options *options);
const struct region *hold(void *addr, size_t len, unsigned access, struct pindown_ref **ref);

#endif
