/* SPDX-License-Identifier: MIT */
/*
 * The libfabric provider. It is asked for three things: small sends, RMA reads and RMA writes. The
 * only way to make it let go of one is to close its endpoint, and with that all connections.
 */
#ifndef FABRIC_OFI_H
#define FABRIC_OFI_H

#include "base/address.h"
#include "base/list.h"

#include <pindown/libfabric.h>
#include <pindown/pool.h>

enum { PD_RECEIVE_SLOTS = 64 };

/* All that the layers above may know about a provider. */
struct pd_traits {
    const char *name;    /* as in pindown_fabric_options */
    const char *layers;  /* as fi_getinfo() wants it */
    int mr_mode;         /* 0: an address is an offset into a registration */
    bool pins;           /* registering is slow, and every buffer needs it */
    bool one_sided;      /* a transfer needs no help from the target, and stops when its key ends */
    bool reaches_gpus;   /* it can move memory that the CPU cannot touch */
    bool has_socket;     /* it listens on a TCP socket, which a forked child inherits */
    bool keeps_failed;   /* it does not replace a connection that fails all work */
    bool reads_first;    /* it sends no packet while it has a peer's reads to answer */
    unsigned window;     /* packets to one peer that may be unacknowledged */
    unsigned max_pings;  /* to one peer, with no answer */
    size_t staging;      /* bytes of buffers for files and lists, which all peers share */
    unsigned reads_from; /* the first version of libfabric in which its RMA reads are safe */
};

extern const struct pd_traits pd_tcp, pd_verbs;

/* The way to one peer. */
struct pd_route {
    struct pd_ofi *ofi;
    uint64_t fi_addr;
    unsigned posts;
};

/*
 * A send or an RMA. If it was posted, done() runs once the provider has let go of its buffer. Its
 * error is -EACCES if a NIC refused this very access, which it would do again.
 */
struct pd_post {
    TAILQ_ENTRY(pd_post) link; /* in ofi.posts while it is posted */
    struct pd_route *route;    /* NULL for a receive slot */
    void (*done)(struct pd_post *post, int error);
};

struct pd_slot {
    struct pd_post post; /* in ofi.idle_slots while it is not posted */
    unsigned char *bytes;
};

struct pd_rma {
    char *buf;
    size_t len;
    const struct pindown_ref *ref; /* of buf, if the provider pins */
    uint64_t key, addr;
    bool write;
};

struct pd_ofi {
    /* The layers above set these two before pd_ofi_open(), and read the group that follows. */
    union pd_address address;
    void (*received)(struct pd_ofi *ofi, const unsigned char *bytes, size_t size);

    const struct pd_traits *traits;
    char name[32]; /* as libfabric has it */
    bool reads_are_unsafe;
    bool reads_expose; /* the target of a read has a remote right to be written */
    size_t max_rma, max_posts, post_count;
    int cq_fd; /* to sleep on; -1 after a restart that failed */
    struct pindown_cache *cache;
    uint64_t max_bytes, max_regions; /* its limits when it was opened */

    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_ep *ep;
    int listen_fd; /* the provider's own, or -1 */
    struct pindown_pool *pool;
    void *spare_staging;                  /* a list, linked through each buffer's first bytes */
    size_t staging_spare, staging_in_use; /* bytes */
    struct pindown_ref *slots_ref;
    struct pd_slot slots[PD_RECEIVE_SLOTS];
    unsigned char *reserve;             /* one more, for pd_ofi_send_copy() */
    const struct pd_post *reserve_user; /* or NULL */
    TAILQ_HEAD(, pd_post) posts, idle_slots;
};

/* open.c. After pd_ofi_init(), pd_ofi_stop() and pd_ofi_close() undo whatever was done. */
void pd_ofi_init(struct pd_ofi *ofi);
int pd_ofi_open(struct pd_ofi *ofi, const char *provider, const struct pindown_options *cache);
int pd_ofi_start(struct pd_ofi *ofi);
/* Closes all connections, and fails every post. */
void pd_ofi_stop(struct pd_ofi *ofi);
void pd_ofi_close(struct pd_ofi *ofi);
int pd_ofi_add(struct pd_ofi *ofi, const union pd_address *address, uint64_t *fi_addr);
void pd_ofi_remove(struct pd_ofi *ofi, uint64_t fi_addr);

/* posts.c. A post that the provider refuses gives an error with no message. */
int pd_ofi_send(struct pd_post *post, const void *bytes, size_t len, const struct pindown_ref *ref);
/* Sends from a buffer that is always registered, unless another send has it. */
int pd_ofi_send_copy(struct pd_post *post, const void *bytes, size_t len);
int pd_ofi_rma(struct pd_post *post, const struct pd_rma *rma);
/* One write of rma's bytes to the start of rma->key, and then of the byte 1 to flag_key. */
int pd_ofi_push(struct pd_post *post, const struct pd_rma *rma, uint64_t flag_key);
/* Reports one batch of completions and packets. True if more may be waiting. */
bool pd_ofi_poll(struct pd_ofi *ofi);
/* Whether a receive could not be posted, so that pd_ofi_poll() must be called again soon. */
bool pd_ofi_lacks_receives(const struct pd_ofi *ofi);
bool pd_ofi_may_sleep(struct pd_ofi *ofi);

/* buffers.c: memory of our own that the provider may be given. */
void *pd_ofi_alloc(struct pd_ofi *ofi, size_t len);
void pd_ofi_free(struct pd_ofi *ofi, void *buffer);
/* *held counts one user's bytes. It gets NULL if it has its share, which is at least one buffer. */
void *pd_staging_take(struct pd_ofi *ofi, size_t len, size_t *held);
void pd_staging_give(struct pd_ofi *ofi, void *buffer, size_t len, size_t *held);
void pd_staging_free_spares(struct pd_ofi *ofi);

static inline bool pd_ofi_is_up(const struct pd_ofi *ofi)
{
    return ofi->ep != NULL;
}

static inline bool pd_is_posted(const struct pd_post *post)
{
    return PD_IS_LISTED(post, link);
}

#endif
