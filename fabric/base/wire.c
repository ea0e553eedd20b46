/* SPDX-License-Identifier: MIT */
#include "wire.h"

#include <endian.h>
#include <errno.h>
#include <string.h>

enum {
    MAGIC = 'P',
    DESCRIPTOR_MAGIC = 'R',
    DESCRIPTOR_VERSION = 1,
    CHECKED = PINDOWN_DESCRIPTOR_SIZE - 8,
    NO = -1
};

static const struct shape {
    uint8_t words;
    int8_t status, length; /* the index of the word that holds each, or NO */
    uint16_t max_payload;
} shapes[] = {
    [PD_HELLO] = {1, NO, NO, PINDOWN_ADDRESS_SIZE - 1},
    [PD_ACK] = {0, NO, NO, 0},
    [PD_BYE] = {1, 0, NO, 0},
    [PD_WELCOME] = {1, NO, NO, 0},
    [PD_MESSAGE] = {1, NO, NO, PINDOWN_MAX_INJECT},
    [PD_RENDEZVOUS] = {5, NO, 2, 0},
    [PD_TAKEN] = {2, 1, NO, 0},
    [PD_READ] = {3, NO, 2, 0},
    [PD_WRITE] = {2, NO, NO, PINDOWN_MAX_INJECT},
    [PD_WRITE_RENDEZVOUS] = {5, NO, 2, 0},
    [PD_FLUSH] = {4, NO, NO, 0},
    [PD_COMMIT] = {3, NO, NO, 0},
    [PD_CHUNK] = {3, NO, 0, 0},
    [PD_ANSWER] = {1, 0, NO, PINDOWN_MAX_INJECT},
    [PD_PULL] = {5, NO, 2, 0},
    [PD_PUSHED] = {1, NO, NO, 0},
    [PD_READ_LIST] = {3, NO, 2, PINDOWN_MAX_INJECT},
    [PD_WRITE_LIST] = {5, NO, 2, PINDOWN_MAX_INJECT},
    [PD_COMMIT_AFTER] = {4, NO, NO, 0},
};

_Static_assert(PD_HEADER_SIZE + 8 * PD_MAX_WORDS + PINDOWN_MAX_INJECT <= PD_MAX_PACKET,
               "every packet fits a receive slot");

static void put(unsigned char *at, size_t size, uint64_t value)
{
    value = htole64(value);
    memcpy(at, &value, size);
}

static uint64_t get(const unsigned char *at, size_t size)
{
    uint64_t value = 0;
    memcpy(&value, at, size);
    return le64toh(value);
}

static size_t payload_offset(unsigned type)
{
    return PD_HEADER_SIZE + (size_t)8 * shapes[type].words;
}

size_t pd_packet_size(const struct pd_packet *packet)
{
    return payload_offset(packet->type) + packet->len;
}

void pd_packet_write_header(const struct pd_packet *packet, unsigned char *bytes)
{
    bytes[0] = MAGIC;
    bytes[1] = packet->version;
    bytes[2] = packet->type;
    bytes[3] = packet->flags;
    put(bytes + 4, 4, packet->seq);
    put(bytes + 8, 4, packet->ack);
    put(bytes + 12, 4, packet->credit);
    put(bytes + 16, 8, packet->token);
}

void pd_packet_write_body(const struct pd_packet *packet, unsigned char *bytes)
{
    for (size_t i = 0; i < shapes[packet->type].words; i++)
        put(bytes + PD_HEADER_SIZE + 8 * i, 8, packet->word[i]);
    if (packet->len)
        memcpy(bytes + payload_offset(packet->type), packet->payload, packet->len);
}

void pd_range_write(struct pd_range range, size_t index, unsigned char *list)
{
    put(list + index * PD_RANGE_SIZE, 8, range.offset);
    put(list + index * PD_RANGE_SIZE + 8, 8, range.len);
}

struct pd_range pd_range_read(const unsigned char *list, size_t index)
{
    const unsigned char *const at = list + index * PD_RANGE_SIZE;
    return (struct pd_range){get(at, 8), get(at + 8, 8)};
}

static bool list_is_valid(const struct pd_packet *packet)
{
    uint64_t total = 0;
    for (size_t i = 0; i < packet->len / PD_RANGE_SIZE; i++) {
        const uint64_t len = pd_range_read(packet->payload, i).len;
        if (!pd_in_bounds(total, len, PD_STAGING_SIZE))
            return false;
        total += len;
    }
    return packet->len % PD_RANGE_SIZE == 0 && total == packet->request.len;
}

static bool words_are_valid(const struct pd_packet *packet)
{
    const struct shape *const shape = &shapes[packet->type];
    if (shape->status != NO && packet->word[shape->status] > 4095)
        return false;
    if (shape->length != NO &&
        !pd_in_bounds(packet->word[shape->length] - 1, 1, PINDOWN_MAX_TRANSFER))
        return false;
    if (packet->type == PD_READ_LIST || packet->type == PD_WRITE_LIST)
        return list_is_valid(packet);
    return packet->type != PD_FLUSH || packet->request.kind == PINDOWN_FLUSH_VISIBLE ||
           packet->request.kind == PINDOWN_FLUSH_PERSISTENT;
}

bool pd_packet_read(const unsigned char *bytes, size_t size, struct pd_packet *packet)
{
    if (size < PD_HEADER_SIZE || bytes[0] != MAGIC || bytes[1] < 1 || bytes[1] > PD_WIRE_VERSION)
        return false;
    const uint8_t type = bytes[2], flags = bytes[3];
    if (type < PD_HELLO || type > (bytes[1] < 2 ? PD_PUSHED : PD_COMMIT_AFTER) ||
        (flags & ~(PD_FLAG_PING | PD_FLAG_REWIND | PD_FLAG_TAGGED)))
        return false;
    const size_t start = payload_offset(type);
    if (size < start || size - start > shapes[type].max_payload)
        return false;
    *packet = (struct pd_packet){
        .version = bytes[1],
        .type = type,
        .flags = flags,
        .seq = (uint32_t)get(bytes + 4, 4),
        .ack = (uint32_t)get(bytes + 8, 4),
        .credit = (uint32_t)get(bytes + 12, 4),
        .token = get(bytes + 16, 8),
        .payload = bytes + start,
        .len = size - start,
    };
    for (size_t i = 0; i < shapes[type].words; i++)
        packet->word[i] = get(bytes + PD_HEADER_SIZE + 8 * i, 8);
    return words_are_valid(packet);
}

/* FNV-1a. It catches accidents; what guards a region is its random id. */
static uint64_t checksum(const unsigned char *bytes)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (size_t i = 0; i < CHECKED; i++)
        hash = (hash ^ bytes[i]) * UINT64_C(0x100000001b3);
    return hash;
}

void pd_descriptor_write(const struct pd_descriptor *descriptor, unsigned char *bytes)
{
    bytes[0] = MAGIC;
    bytes[1] = DESCRIPTOR_MAGIC;
    bytes[2] = DESCRIPTOR_VERSION;
    bytes[3] = descriptor->access;
    bytes[4] = descriptor->traits;
    put(bytes + 5, 3, descriptor->skew);
    put(bytes + 8, 8, descriptor->id);
    put(bytes + 16, 8, descriptor->len);
    put(bytes + 24, 8, descriptor->key);
    put(bytes + 32, 8, descriptor->addr);
    put(bytes + CHECKED, 8, checksum(bytes));
}

static bool descriptor_is_valid(const struct pd_descriptor *d)
{
    const unsigned all_traits = PD_ONE_SIDED | PD_PERSISTENT | PD_NIC_PERSISTS;
    if (!d->access || (d->access & ~(PINDOWN_REMOTE_READ | PINDOWN_REMOTE_WRITE)))
        return false;
    if ((d->traits & ~all_traits) || ((d->traits & PD_NIC_PERSISTS) && d->traits != all_traits))
        return false;
    return d->len && pd_in_bounds(d->addr, d->len, UINT64_MAX);
}

int pd_descriptor_read(const unsigned char *bytes, size_t size, struct pd_descriptor *descriptor)
{
    if (size < 3 || bytes[0] != MAGIC || bytes[1] != DESCRIPTOR_MAGIC)
        return pindown_fail(-EBADMSG, "these bytes are not a region descriptor");
    if (bytes[2] != DESCRIPTOR_VERSION)
        return pindown_fail(-EPROTONOSUPPORT,
                            "the descriptor has version %u, and this library knows version %d",
                            bytes[2], DESCRIPTOR_VERSION);
    if (size != PINDOWN_DESCRIPTOR_SIZE)
        return pindown_fail(-EBADMSG, "the descriptor has %zu bytes, not %d", size,
                            PINDOWN_DESCRIPTOR_SIZE);
    if (get(bytes + CHECKED, 8) != checksum(bytes))
        return pindown_fail(-EBADMSG, "the descriptor is damaged: its checksum is wrong");
    const struct pd_descriptor found = {
        .access = bytes[3],
        .traits = bytes[4],
        .skew = bytes[5],
        .id = get(bytes + 8, 8),
        .len = get(bytes + 16, 8),
        .key = get(bytes + 24, 8),
        .addr = get(bytes + 32, 8),
    };
    if (get(bytes + 5, 3) > 7 || !descriptor_is_valid(&found))
        return pindown_fail(-EBADMSG, "the descriptor has impossible rights, flags or bounds");
    *descriptor = found;
    return 0;
}
