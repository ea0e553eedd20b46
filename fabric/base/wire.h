/* SPDX-License-Identifier: MIT */
/* The two formats that cross machines: packets and region descriptors. All is little-endian. */
#ifndef FABRIC_WIRE_H
#define FABRIC_WIRE_H

#include <pindown/fabric.h>
#include <stdbool.h>

enum {
    PD_WIRE_VERSION = 2, /* the highest; two peers use the highest that both know */
    PD_HEADER_SIZE = 24,
    PD_MAX_WORDS = 5,
    PD_MAX_PACKET = 16384, /* rxm's eager limit: a larger send never completes if a peer dies */
};

/*
 * Version 2 adds the last three types of packet, and lets more be under way at once:
 *
 *                                         version 1     version 2
 *   requests that a target holds          32            128
 *   reads that have a chunk announced     the oldest    any run of the oldest
 *   pulls from one source                 1             PD_MAX_PIECES
 */
enum {
    PD_MAX_PIECES = 32,
    PD_STAGING_SIZE = 1 << 20, /* the most that a list, or a chunk of a file, holds */
    PD_RANGE_SIZE = 16,        /* of an entry in a list: an offset and a length */
    PD_MAX_RANGES = PINDOWN_MAX_INJECT / PD_RANGE_SIZE,
};

static inline unsigned pd_max_requests(unsigned version)
{
    return version < 2 ? 32 : 128;
}

/* Each type names the fields of struct pd_packet that it has. */
enum pd_packet_type {
    PD_HELLO = 1,        /* offer, own_token; payload: the sender's address */
    PD_ACK,              /* only the header */
    PD_BYE,              /* status */
    PD_WELCOME,          /* own_token, and the version that was chosen. Numbered from here on */
    PD_MESSAGE,          /* message.tag; payload */
    PD_RENDEZVOUS,       /* message: asks the receiver to pull it */
    PD_TAKEN,            /* taken */
    PD_READ,             /* request: region, offset and len */
    PD_WRITE,            /* request: region and offset; payload */
    PD_WRITE_RENDEZVOUS, /* request: region, offset and source */
    PD_FLUSH,            /* request: region, offset, len and kind */
    PD_COMMIT,           /* request: region, offset and value */
    PD_CHUNK,            /* chunk: the next bytes of the oldest read that waits for some */
    PD_ANSWER,           /* status of the oldest open request; payload: the bytes of a small read */
    PD_PULL,             /* pull */
    PD_PUSHED,           /* pushed_key: the sink_key of a pull */
    PD_READ_LIST,        /* as PD_READ, of the ranges in the payload; offset is unused */
    PD_WRITE_LIST,       /* as PD_WRITE_RENDEZVOUS, likewise */
    PD_COMMIT_AFTER,     /* as PD_COMMIT, unless one of the last request.after requests failed */
};

enum {
    PD_FLAG_PING = 1,   /* answer now */
    PD_FLAG_REWIND = 2, /* send again from ack */
    PD_FLAG_TAGGED = 4,
};

/* Bytes that a peer has registered. */
struct pd_extent {
    uint64_t len, key, addr;
};

struct pd_request_words {
    uint64_t region, offset;
    union {
        struct {
            uint64_t len, kind;
        };
        struct pd_extent source; /* source.len is len */
        struct {
            uint64_t value, after;
        };
    };
};

struct pd_packet {
    uint8_t version, type, flags;
    uint32_t seq; /* its number; if it has none, that of the sender's next numbered packet */
    uint32_t ack; /* the number that the sender expects next */
    union {
        uint32_t credit; /* the cost of all messages that the sender's receives have matched */
        uint32_t offer;  /* the sender's highest version, or 0 for 1. A hello has version 1 */
    };
    uint64_t token; /* chosen by the receiver; it names the sender */
    union {
        uint64_t word[PD_MAX_WORDS]; /* as they are encoded */
        uint64_t own_token, pushed_key;
        uint64_t status; /* 0, or a positive Linux errno */
        struct {
            uint64_t tag, id;
            struct pd_extent source;
        } message;
        struct {
            uint64_t id; /* of a rendezvous, or 0 for a chunk */
            uint64_t status;
        } taken;
        struct pd_request_words request;
        struct pd_extent chunk;
        struct {
            uint64_t key, addr, len; /* in the source */
            uint64_t sink_key, flag_key;
        } pull;
    };
    const void *payload;
    size_t len;
};

static inline bool pd_packet_numbered(unsigned type)
{
    return type >= PD_WELCOME;
}

size_t pd_packet_size(const struct pd_packet *packet);
/* The header is written separately because it changes with each transmission. */
void pd_packet_write_header(const struct pd_packet *packet, unsigned char *bytes);
void pd_packet_write_body(const struct pd_packet *packet, unsigned char *bytes);
/* The payload points into bytes. */
bool pd_packet_read(const unsigned char *bytes, size_t size, struct pd_packet *packet);

struct pd_range {
    uint64_t offset, len;
};

void pd_range_write(struct pd_range range, size_t index, unsigned char *list);
struct pd_range pd_range_read(const unsigned char *list, size_t index);

/* Traits of a region. */
enum { PD_ONE_SIDED = 1, PD_PERSISTENT = 2, PD_NIC_PERSISTS = 4 };

struct pd_descriptor {
    uint64_t id, len;
    uint64_t key, addr; /* if one-sided */
    uint8_t access, traits;
    uint8_t skew; /* the place of the first byte at the target, modulo 8 */
};

void pd_descriptor_write(const struct pd_descriptor *descriptor, unsigned char *bytes);
int pd_descriptor_read(const unsigned char *bytes, size_t size, struct pd_descriptor *descriptor);

static inline bool pd_in_bounds(uint64_t offset, uint64_t len, uint64_t size)
{
    return offset <= size && len <= size - offset;
}

/* The next part's length: at most "most" bytes, which leave none or at least "least". */
static inline size_t pd_cut(size_t rest, size_t most, size_t least)
{
    return rest <= most ? rest : rest - most < least && most > least ? rest - least : most;
}

#endif
