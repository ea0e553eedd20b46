/* SPDX-License-Identifier: MIT */
#include "cache/pieces.h"

#include <string.h>

static inline uintptr_t lower(uintptr_t a, uintptr_t b)
{
    return a < b ? a : b;
}

bool pd_pieces_unchanged(const struct pindown_cache *cache, const struct pd_pieces *pieces,
                         struct pd_span bytes, const struct pd_answer *answer)
{
    if (answer && answer->adapter != pieces->adapter)
        return false;
    const struct pd_piece *piece = pd_piece_under(pieces, bytes.start);
    struct pindown_memory asked;
    const struct pindown_memory *now = answer ? &answer->memory : &asked;
    for (uintptr_t at = bytes.start;; now = &asked) {
        if ((now == &asked && pd_ask_one(cache, pieces->adapter, at, &asked)) ||
            !pd_is_same_piece(piece, pieces->account, at, now))
            return false;
        at = lower(piece->span.end, pd_span_of(now).end);
        piece += at == piece->span.end;
        if (at >= bytes.end)
            return true;
    }
}

bool pd_pieces_disagree(const struct pd_pieces *a, const struct pd_pieces *b, struct pd_span bytes)
{
    const struct pd_span common = pd_span_common(bytes, pd_span_common(a->hull, b->hull));
    for (uintptr_t at = common.start; at < common.end;) {
        const struct pd_piece *const of_a = pd_piece_under(a, at);
        const struct pd_piece *const of_b = pd_piece_under(b, at);
        if (a->account != b->account || !pd_has_ids(of_a, of_b->ids))
            return true;
        at = lower(of_a->span.end, of_b->span.end);
    }
    return false;
}

/* The room doubles whenever the count is a power of two. */
static int append(struct pd_pieces **record, const struct pd_answer *answer, uintptr_t at)
{
    const size_t count = *record ? (*record)->count : 0;
    if (count == PINDOWN_MAX_PIECES)
        return pindown_fail(-EMSGSIZE, "the range has more than %d allocations",
                            PINDOWN_MAX_PIECES);
    if (!(count & (count - 1))) {
        struct pd_pieces *const larger =
            pd_alloc(1, sizeof *larger + (count ? 2 * count : 1) * sizeof *larger->each);
        if (!larger)
            return pindown_fail(-ENOMEM, "no memory to list %zu allocations", count + 1);
        if (count)
            memcpy(larger, *record, sizeof *larger + count * sizeof *larger->each);
        free(*record);
        *record = larger;
    }
    struct pd_pieces *const pieces = *record;
    const struct pindown_memory *const memory = &answer->memory;
    const struct pd_span span = pd_span_of(memory);
    if (!count)
        *pieces = (struct pd_pieces){.hull = span,
                                     .core = {UINTPTR_MAX, 0},
                                     answer->adapter,
                                     pd_account_of(memory),
                                     .first = *memory};
    pieces->each[pieces->count++] = (struct pd_piece){
        {count ? at : span.start, span.end}, {memory->ids[0], memory->ids[1], memory->ids[2]}};
    pieces->hull.end = span.end;
    pieces->first.flags |= memory->flags;
    return 0;
}

static int add_piece(const struct pindown_cache *cache, const struct pd_query *query, uintptr_t at,
                     struct pd_pieces **record)
{
    struct pd_answer answer = *query->answer;
    /* An arena's query has the answer for some byte in it, which need not be the first. */
    if (*record || pd_is_for_arena(query)) {
        answer.messages = pd_error_serial();
        answer.error = pd_ask_one(cache, answer.adapter, at, &answer.memory);
    }
    int error = answer.error == -ENOENT ? 0 : pd_check_answer(&answer, at);
    if (error || answer.error ||
        pd_account_of(&answer.memory) != pd_account_of(&query->answer->memory))
        return pindown_fail(-EINVAL, "%zu bytes at %p reach past their allocation, into %p: %s",
                            pd_span_len(query->bytes), (void *)query->bytes.start, (void *)at,
                            error ? pindown_last_error() : "that is not the same device's memory");
    error = pd_prepare(answer.adapter, at, &answer.memory);
    return error ? error : append(record, &answer, at);
}

int pd_pieces_collect(const struct pindown_cache *cache, const struct pd_query *query,
                      struct pd_pieces **pieces)
{
    struct pd_pieces *record = NULL;
    uintptr_t at = query->bytes.start;
    do {
        const int error = add_piece(cache, query, at, &record);
        if (error || !record) {
            free(record);
            return error;
        }
        at = record->hull.end;
    } while (at < query->bytes.end);
    if (record->first.flags & PINDOWN_MEMORY_REVOCABLE && !pd_is_for_arena(query))
        record->core = (struct pd_span){record->each->span.end - 1,
                                        record->each[record->count - 1].span.start + 1};
    *pieces = record;
    return 0;
}

static const struct pd_pieces *pieces_for(const struct pindown_request *req)
{
    return req->flags & PINDOWN_REQUEST_DEVICE ? ((const struct pd_request *)req)->pieces : NULL;
}

const struct pindown_memory *pindown_pin_memory(const struct pindown_request *req)
{
    static const struct pindown_memory host;
    const struct pd_pieces *const pieces = pieces_for(req);
    return pieces ? &pieces->first : &host;
}

int pindown_pin_dmabuf(const struct pindown_request *req, int *fd, uint64_t *offset)
{
    const struct pd_pieces *const pieces = pieces_for(req);
    if (!pieces || !pieces->adapter->calls.export_dmabuf)
        return pindown_fail(-ENOENT, "no adapter exports this memory as a dma-buf");
    const struct pd_span pages = pd_pages((uintptr_t)req->addr, req->len);
    struct pindown_memory memory = pieces->first;
    memory.base = (void *)pages.start;
    memory.len = pd_span_len(pages);
    int made = -1;
    uint64_t start = 0;
    const unsigned messages = pd_error_serial();
    const int result =
        pieces->adapter->calls.export_dmabuf(pieces->adapter->ctx, &memory, &made, &start);
    if (result) {
        char cause[PD_MESSAGE_SIZE];
        const int error = result < 0 ? result : -result;
        pd_callback_error(error, messages, cause);
        return pindown_fail(error, "%s", cause);
    }
    *fd = made;
    *offset = start + ((uintptr_t)req->addr - pages.start);
    return 0;
}
