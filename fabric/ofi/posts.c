/* SPDX-License-Identifier: MIT */
/* Hands work to the provider, and reports its completions. */
#include "posts.h"
#include "base/wire.h"

#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <string.h>

enum { BATCH = 16 };

static void *descriptor_of(const struct pindown_ref *ref)
{
    return ref ? pindown_libfabric_desc(ref) : NULL;
}

static void post_idle_slots(struct pd_ofi *ofi)
{
    PD_EACH (struct pd_post, post, &ofi->idle_slots) {
        const struct pd_slot *const slot = PD_OWNER(post, struct pd_slot, post);
        if (fi_recv(ofi->ep, slot->bytes, PD_MAX_PACKET, descriptor_of(ofi->slots_ref),
                    FI_ADDR_UNSPEC, post) != 0)
            return;
        PD_REMOVE(&ofi->idle_slots, post, link);
    }
}

void pd_ofi_post_all_slots(struct pd_ofi *ofi)
{
    TAILQ_INIT(&ofi->idle_slots);
    for (size_t i = 0; i < PD_RECEIVE_SLOTS; i++)
        TAILQ_INSERT_TAIL(&ofi->idle_slots, &ofi->slots[i].post, link);
    post_idle_slots(ofi);
}

bool pd_ofi_lacks_receives(const struct pd_ofi *ofi)
{
    return ofi->ep && !TAILQ_EMPTY(&ofi->idle_slots);
}

/* A receive that failed is reported as an empty packet. */
static void report(struct pd_ofi *ofi, struct pd_post *post, int error, size_t len)
{
    if (!post->route) {
        ofi->received(ofi, PD_OWNER(post, struct pd_slot, post)->bytes,
                      !error && len <= PD_MAX_PACKET ? len : 0);
        PD_REMOVE(&ofi->idle_slots, post, link);
        TAILQ_INSERT_TAIL(&ofi->idle_slots, post, link);
        return;
    }
    PD_REMOVE(&ofi->posts, post, link);
    ofi->post_count--;
    post->route->posts--;
    if (ofi->reserve_user == post)
        ofi->reserve_user = NULL;
    post->done(post, error);
}

void pd_ofi_fail_all_posts(struct pd_ofi *ofi)
{
    while (!TAILQ_EMPTY(&ofi->posts))
        report(ofi, TAILQ_FIRST(&ofi->posts), -ECONNRESET, 0);
}

/* prov_errno is an enum ibv_wc_status. The work behind a refusal fails with another. */
static int error_of(const struct pd_ofi *ofi, const struct fi_cq_err_entry *entry)
{
    enum { LOCAL_PROTECTION = 4, REMOTE_INVALID = 9, REMOTE_ACCESS = 10, REMOTE_OPERATION = 11 };
    const int status = ofi->traits->one_sided ? entry->prov_errno : 0;
    const bool refused = status == LOCAL_PROTECTION || status == REMOTE_INVALID ||
                         status == REMOTE_ACCESS || status == REMOTE_OPERATION;
    return refused ? -EACCES : -EIO;
}

static void read_error(struct pd_ofi *ofi)
{
    /* A newer libfabric than these headers may fill its own, longer, struct. */
    union {
        char zeros[2 * sizeof(struct fi_cq_err_entry)];
        struct fi_cq_err_entry entry;
    } padded = {{0}};
    if (fi_cq_readerr(ofi->cq, &padded.entry, 0) == 1 && padded.entry.op_context)
        report(ofi, padded.entry.op_context, error_of(ofi, &padded.entry), 0);
}

bool pd_ofi_poll(struct pd_ofi *ofi)
{
    if (!ofi->ep)
        return false;
    struct fi_cq_msg_entry entries[BATCH];
    const ssize_t count = fi_cq_read(ofi->cq, entries, BATCH);
    if (count == -FI_EAVAIL)
        read_error(ofi);
    for (ssize_t i = 0; i < count; i++)
        if (entries[i].op_context)
            report(ofi, entries[i].op_context, 0, entries[i].len);
    post_idle_slots(ofi);
    return count == BATCH || count == -FI_EAVAIL;
}

bool pd_ofi_may_sleep(struct pd_ofi *ofi)
{
    if (!ofi->ep)
        return true;
    struct fid *queue = &ofi->cq->fid;
    return fi_trywait(ofi->fabric, &queue, 1) == FI_SUCCESS;
}

static int track(struct pd_post *post, ssize_t result)
{
    struct pd_ofi *const ofi = post->route->ofi;
    if (result)
        return pd_ofi_error((int)-result);
    TAILQ_INSERT_TAIL(&ofi->posts, post, link);
    ofi->post_count++;
    post->route->posts++;
    return 0;
}

int pd_ofi_send(struct pd_post *post, const void *bytes, size_t len, const struct pindown_ref *ref)
{
    struct fid_ep *const ep = post->route->ofi->ep;
    if (!ep)
        return -ENETDOWN;
    return track(post, fi_send(ep, bytes, len, descriptor_of(ref), post->route->fi_addr, post));
}

int pd_ofi_send_copy(struct pd_post *post, const void *bytes, size_t len)
{
    struct pd_ofi *const ofi = post->route->ofi;
    if (ofi->reserve_user)
        return -ENOMEM;
    const int error = pd_ofi_send(post, memcpy(ofi->reserve, bytes, len), len, ofi->slots_ref);
    ofi->reserve_user = error ? NULL : post;
    return error;
}

int pd_ofi_rma(struct pd_post *post, const struct pd_rma *rma)
{
    struct fid_ep *const ep = post->route->ofi->ep;
    if (!ep)
        return -ENETDOWN;
    void *const desc = descriptor_of(rma->ref);
    const uint64_t to = post->route->fi_addr;
    return track(post, rma->write
                           ? fi_write(ep, rma->buf, rma->len, desc, to, rma->addr, rma->key, post)
                           : fi_read(ep, rma->buf, rma->len, desc, to, rma->addr, rma->key, post));
}

/* The parts of a write are placed in order. */
int pd_ofi_push(struct pd_post *post, const struct pd_rma *rma, uint64_t flag_key)
{
    struct fid_ep *const ep = post->route->ofi->ep;
    if (!ep)
        return -ENETDOWN;
    static const unsigned char flag_value = 1;
    const struct iovec from[] = {{rma->buf, rma->len}, {(void *)&flag_value, 1}};
    const struct fi_rma_iov to[] = {{0, rma->len, rma->key}, {0, 1, flag_key}};
    const struct fi_msg_rma message = {.msg_iov = from,
                                       .iov_count = 2,
                                       .addr = post->route->fi_addr,
                                       .rma_iov = to,
                                       .rma_iov_count = 2,
                                       .context = post};
    return track(post, fi_writemsg(ep, &message, FI_COMPLETION));
}
