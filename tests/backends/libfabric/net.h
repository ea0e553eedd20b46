/* SPDX-License-Identifier: MIT */
/*
 * Two endpoints of one real domain that talk to each other: on verbs if PINDOWN_TEST_ADDR names an
 * RDMA device's address, else on tcp over loopback. What should not fail ends the test.
 */
#ifndef TESTS_LIBFABRIC_NET_H
#define TESTS_LIBFABRIC_NET_H

#include <pindown/libfabric.h>
#include <pthread.h>
#include <rdma/fi_domain.h>
#include <stdbool.h>

enum { PAGE = 4096, NET_MAX_RMA = 4096 };

struct net {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    /* The rest is made by the first transfer. */
    pthread_mutex_t lock;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_ep *ends[2];
    fi_addr_t target;
    char *bounce;
    struct fid_mr *bounce_mr;
};

/* What a peer needs to reach a byte. */
struct place {
    uint64_t key, addr;
};

bool net_on_verbs(void);

/* mr_mode 0 accepts whatever the provider needs. */
struct net *net_open(int mr_mode);
void net_close(struct net *net);

/* As a peer would. They return 0, or the negative error of the completion. */
int net_read(struct net *net, struct place from, size_t len, void *out);
int net_write(struct net *net, struct place to, const void *bytes, size_t len);
int net_message(struct net *net, const void *from, void *from_desc, void *to, void *to_desc,
                size_t len);

struct place place_of(const struct pindown_ref *ref, const void *addr);
char *map_pages(size_t len);

#endif
