/* SPDX-License-Identifier: MIT */
/* The two formats that cross machines: packets and region descriptors. All is little-endian. */
#ifndef FABRIC_WIRE_H
#define FABRIC_WIRE_H

#include <pindown/fabric.h>
#include <stdbool.h>

enum {
    PD_WIRE_VERSION = 1,
    PD_HEADER_SIZE = 24,
    PD_MAX_WORDS = 5,
    PD_MAX_REQUESTS = 32,  /* that a target holds for one peer */
    PD_MAX_PACKET = 16384, /* rxm's eager limit: a larger send never completes if a peer dies */
};

/* Each type names the fields of struct pd_packet that it has. */
enum pd_packet_type {
    PD_HELLO = 1,        /* own_token; payload: the sender's address */
    PD_ACK,              /* only the header */
    PD_BYE,              /* status */
    PD_WELCOME,          /* own_token. This type and those below are numbered */
    PD_MESSAGE,          /* message.tag; payload */
    PD_RENDEZVOUS,       /* message: asks the receiver to pull it */
    PD_TAKEN,            /* taken */
    PD_READ,             /* request: region, offset and len */
    PD_WRITE,            /* request: region and offset; payload */
    PD_WRITE_RENDEZVOUS, /* request: region, offset and source */
    PD_FLUSH,            /* request: region, offset, len and kind */
    PD_COMMIT,           /* request: region, offset and value */
    PD_CHUNK,            /* chunk: the next part of the oldest open read */
    PD_ANSWER,           /* status of the oldest open request; payload: the bytes of a small read */
    PD_PULL,             /* pull */
    PD_PUSHED,           /* pushed_key: the sink_key of a pull */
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
        uint64_t value;
    };
};

struct pd_packet {
    uint8_t type, flags;
    uint32_t seq;    /* its number; if it has none, that of the sender's next numbered packet */
    uint32_t ack;    /* the number that the sender expects next */
    uint32_t credit; /* the cost of all messages that the sender's receives have matched */
    uint64_t token;  /* chosen by the receiver; it names the sender */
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

#endif
