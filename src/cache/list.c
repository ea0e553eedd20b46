/* SPDX-License-Identifier: MIT */
/* Gets a scatter-gather list, and cuts its elements where no one registration can serve them. */
#include <errno.h>
#include <stdio.h>

#include "cache/arenas.h"
#include "cache/hit.h"
#include "os/error.h"

enum { OUT_OF_ROOM = 1 }; /* in place of an error, since a backend may say -ENOBUFS too */

/* The length of the request's first piece. All others but the last have pd_piece_size(). */
static size_t first_piece(const struct pindown_cache *cache, const struct pindown_request *req)
{
    const struct pd_span bytes = {(uintptr_t)req->addr, (uintptr_t)req->addr + req->len};
    struct pd_span whole = bytes;
    if (PD_UNLIKELY(atomic_load(&pd_contents(cache)->arenas_in_pieces)) &&
        req->access < PD_ACCESSES)
        pd_arenas_widen(cache, cache->granted[req->access], req->flags, &whole);
    return pd_span_len(pd_span_common(bytes, pd_piece_at(cache, whole, bytes.start)));
}

static size_t count_pieces(const struct pindown_cache *cache, const struct iovec *list,
                           size_t count, struct pindown_request req)
{
    size_t pieces = 0;
    for (size_t i = 0; i < count; i++) {
        req.addr = list[i].iov_base;
        req.len = list[i].iov_len;
        if (req.len && pd_check_range(req.addr, req.len))
            req.len = 1;
        const size_t first = req.len ? first_piece(cache, &req) : 0;
        const size_t step = pd_piece_size(cache);
        pieces += (first > 0) + (req.len - first) / step + ((req.len - first) % step > 0);
    }
    return pieces;
}

struct progress {
    struct pindown_piece *pieces;
    size_t used, room;
};

static int get_element(struct pindown_cache *cache, struct iovec element,
                       struct pindown_request req, struct progress *progress)
{
    int error = element.iov_len ? pd_check_range(element.iov_base, element.iov_len) : 0;
    req.addr = element.iov_base;
    req.len = element.iov_len;
    const size_t first = error || !req.len ? 0 : first_piece(cache, &req);
    for (size_t done = 0; !error && done < element.iov_len; done += req.len) {
        if (progress->used == progress->room)
            return OUT_OF_ROOM;
        const size_t left = element.iov_len - done, step = done ? pd_piece_size(cache) : first;
        struct pindown_piece *const piece = &progress->pieces[progress->used];
        piece->addr = req.addr = (char *)element.iov_base + done;
        piece->len = req.len = left < step ? left : step;
        error = pindown_get_ex(cache, &req, &piece->ref);
        progress->used += !error;
    }
    return error;
}

int pindown_get_list(struct pindown_cache *cache, const struct iovec *list, size_t count,
                     unsigned access, unsigned flags, struct pindown_piece *pieces,
                     size_t *piece_count)
{
    if (!cache || !piece_count || (count && !list) || (*piece_count && !pieces))
        return pindown_fail(-EINVAL, "the cache, the list, the pieces or their count is NULL");
    const struct pindown_request like = {sizeof like, NULL, 0, access, flags};
    struct progress progress = {pieces, 0, *piece_count};
    for (size_t i = 0; i < count; i++) {
        const size_t room = progress.room - progress.used,
                     most = count - i < room ? count - i : room;
        const size_t hits =
            most ? pd_hit_list(cache, &list[i], most, &like, &pieces[progress.used]) : 0;
        progress.used += hits;
        if ((i += hits) == count)
            break;
        const int error = get_element(cache, list[i], like, &progress);
        if (!error)
            continue;
        char cause[PD_MESSAGE_SIZE]; /* an unpin could replace the message */
        snprintf(cause, sizeof cause, "%s", pindown_last_error());
        pindown_put_list(pieces, progress.used);
        if (error != OUT_OF_ROOM)
            return pindown_fail(error, "element %zu of the list: %s", i, cause);
        *piece_count = count_pieces(cache, list, count, like);
        return pindown_fail(-ENOBUFS, "the list has %zu pieces, and there is room for %zu",
                            *piece_count, progress.room);
    }
    *piece_count = progress.used;
    return 0;
}
