/* SPDX-License-Identifier: MIT */
/* Encodes and decodes requests and replies, and generates and checks their payloads. */
#include "wire.h"

#include <endian.h>
#include <string.h>

/* The low half of the first word: "PDq1" and "PDa1". */
enum { REQUEST_MAGIC = 0x31714450, REPLY_MAGIC = 0x31614450, MAX_ERRNO = 4095 };

static void put(unsigned char *bytes, size_t index, uint64_t value)
{
    value = htole64(value);
    memcpy(bytes + index * sizeof value, &value, sizeof value);
}

static uint64_t get(const unsigned char *bytes, size_t index)
{
    uint64_t value;
    memcpy(&value, bytes + index * sizeof value, sizeof value);
    return le64toh(value);
}

enum lane lane_of(enum kind kind)
{
    return kind == KIND_INJECT ? LANE_MSG : kind == KIND_GOODBYE ? LANE_HELLO : (enum lane)kind;
}

const char *lane_name(enum lane lane)
{
    static const char *const names[LANES] = {"hello", "msg", "tag", "read", "write"};
    return names[lane];
}

bool is_rma(enum kind kind)
{
    return kind == KIND_READ || kind == KIND_WRITE;
}

uint64_t reply_tag(const struct request *request)
{
    return request->kind == KIND_TAG ? request->offset : MAX_TAG + 1 + request->kind;
}

size_t reply_len(const struct request *request)
{
    return REPLY_SIZE + (is_rma(request->kind) ? 0 : (size_t)request->size);
}

const char *request_check(const struct request *request)
{
    if (request->size > MAX_PAYLOAD)
        return "the size is above 256 MiB";
    if (request->offset > MAX_TAG)
        return "the offset is above 2^63 - 1";
    if (is_rma(request->kind) && request->offset > MAX_PAYLOAD - request->size)
        return "offset plus size is above 256 MiB";
    if (request->kind == KIND_INJECT && request->size > MAX_INJECTED)
        return "an injected reply holds at most 15968 bytes";
    if (lane_of(request->kind) == LANE_HELLO && request->size)
        return "a greeting has no payload";
    return NULL;
}

void request_encode(const struct request *request, unsigned char bytes[REQUEST_SIZE])
{
    put(bytes, 0, REQUEST_MAGIC | (uint64_t)request->kind << 32);
    put(bytes, 1, request->id);
    put(bytes, 2, request->size);
    put(bytes, 3, request->offset);
    put(bytes, 4, request->seed);
    memcpy(bytes + REQUEST_SIZE - PINDOWN_DESCRIPTOR_SIZE, request->descriptor,
           PINDOWN_DESCRIPTOR_SIZE);
}

const char *request_decode(const unsigned char *bytes, size_t len, struct request *request)
{
    if (len != REQUEST_SIZE)
        return "it has the wrong length";
    if ((uint32_t)get(bytes, 0) != REQUEST_MAGIC)
        return "it is not from this version of pindown stress";
    if (get(bytes, 0) >> 32 > KIND_GOODBYE)
        return "its kind is unknown";
    *request = (struct request){.kind = (enum kind)(get(bytes, 0) >> 32),
                                .id = get(bytes, 1),
                                .size = get(bytes, 2),
                                .offset = get(bytes, 3),
                                .seed = get(bytes, 4)};
    memcpy(request->descriptor, bytes + REQUEST_SIZE - PINDOWN_DESCRIPTOR_SIZE,
           PINDOWN_DESCRIPTOR_SIZE);
    return request_check(request);
}

void reply_encode(const struct request *request, int error, unsigned char bytes[REPLY_SIZE])
{
    put(bytes, 0, REPLY_MAGIC | (uint64_t)-error << 32);
    put(bytes, 1, request->id);
    put(bytes, 2, request->size);
    put(bytes, 3, request->seed);
}

const char *reply_decode(const unsigned char *bytes, size_t len, const struct request *request,
                         int *error)
{
    if (len < REPLY_SIZE || (uint32_t)get(bytes, 0) != REPLY_MAGIC ||
        get(bytes, 0) >> 32 > MAX_ERRNO)
        return "the reply is damaged";
    if (get(bytes, 1) != request->id || get(bytes, 2) != request->size ||
        get(bytes, 3) != request->seed)
        return "the reply is to another request";
    *error = -(int)(get(bytes, 0) >> 32);
    return len == (*error ? REPLY_SIZE : reply_len(request)) ? NULL
                                                             : "the reply has the wrong length";
}

/* Every word depends on the seed and on its place, so old or shifted bytes never pass. */
static uint64_t payload_word(uint64_t seed, size_t index)
{
    const uint64_t word = (seed + index) * 0x9e3779b97f4a7c15U;
    return (word ^ word >> 29) + seed;
}

void payload_fill(uint64_t seed, unsigned char *bytes, size_t len)
{
    for (size_t i = 0; i < len / 8; i++)
        put(bytes, i, payload_word(seed, i));
    for (size_t i = len - len % 8; i < len; i++)
        bytes[i] = (unsigned char)(payload_word(seed, i / 8) >> i % 8 * 8);
}

size_t payload_check(uint64_t seed, const unsigned char *bytes, size_t len)
{
    size_t word = 0;
    while (word < len / 8 && get(bytes, word) == payload_word(seed, word))
        word++;
    size_t i = word * 8;
    while (i < len && bytes[i] == (unsigned char)(payload_word(seed, i / 8) >> i % 8 * 8))
        i++;
    return i;
}
