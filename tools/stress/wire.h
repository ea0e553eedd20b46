/* SPDX-License-Identifier: MIT */
/* What clients and the server say to each other. Numbers are little-endian. */
#ifndef STRESS_WIRE_H
#define STRESS_WIRE_H

#include <pindown/fabric.h>
#include <stdbool.h>

enum {
    REQUEST_SIZE = 40 + PINDOWN_DESCRIPTOR_SIZE,
    REPLY_SIZE = 32, /* a message's payload follows it */
    MAX_PAYLOAD = 256 << 20,
    MAX_INJECTED = PINDOWN_MAX_INJECT - REPLY_SIZE,
    MAX_OUTSTANDING = 65536, /* requests of one client */
};
/* The highest tag of a tag_req. Higher ones are for the replies that carry no payload. */
#define MAX_TAG ((uint64_t)INT64_MAX)

enum kind { KIND_HELLO, KIND_MSG, KIND_TAG, KIND_READ, KIND_WRITE, KIND_INJECT, KIND_GOODBYE };

/* A client's requests in one lane are answered in order; lanes do not wait for each other. */
enum lane { LANE_HELLO, LANE_MSG, LANE_TAG, LANE_READ, LANE_WRITE, LANES };

struct request {
    enum kind kind;
    uint64_t id, size;
    uint64_t offset; /* or the tag */
    uint64_t seed;   /* of the payload */
    unsigned char descriptor[PINDOWN_DESCRIPTOR_SIZE];
};

enum lane lane_of(enum kind kind);
const char *lane_name(enum lane lane);

/* Whether the server reads or writes the client's memory. The reply then has no payload. */
bool is_rma(enum kind kind);

/* Replies in LANE_MSG have no tag, so this is only for the other lanes. */
uint64_t reply_tag(const struct request *request);
size_t reply_len(const struct request *request);

/* These three return NULL, or a message that says what is wrong. */
const char *request_check(const struct request *request);
const char *request_decode(const unsigned char *bytes, size_t len, struct request *request);
const char *reply_decode(const unsigned char *bytes, size_t len, const struct request *request,
                         int *error);

void request_encode(const struct request *request, unsigned char bytes[REQUEST_SIZE]);
/* error is 0 or a negative errno; -EBADMSG says that the server read a wrong byte. */
void reply_encode(const struct request *request, int error, unsigned char bytes[REPLY_SIZE]);

void payload_fill(uint64_t seed, unsigned char *bytes, size_t len);
/* The index of the first wrong byte, or len. */
size_t payload_check(uint64_t seed, const unsigned char *bytes, size_t len);

#endif
