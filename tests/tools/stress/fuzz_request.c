/* SPDX-License-Identifier: MIT */
/* Fuzzes the parsers of a request and, with the rest of the input, of a reply to it. */
#include "support/fuzz.h"
#include "wire.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct request request;
    REQUIRE(size == REQUEST_SIZE || request_decode(data, size, &request));
    if (size < REQUEST_SIZE || request_decode(data, REQUEST_SIZE, &request))
        return 0;
    unsigned char again[REQUEST_SIZE];
    request_encode(&request, again);
    REQUIRE(memcmp(again, data, REQUEST_SIZE) == 0);
    REQUIRE(lane_of(request.kind) < LANES && reply_len(&request) <= REPLY_SIZE + MAX_PAYLOAD);
    REQUIRE(request.kind != KIND_INJECT || reply_len(&request) <= PINDOWN_MAX_INJECT);
    REQUIRE((request.kind == KIND_TAG) == (reply_tag(&request) <= MAX_TAG));

    int error;
    if (reply_decode(data + REQUEST_SIZE, size - REQUEST_SIZE, &request, &error))
        return 0;
    REQUIRE(error <= 0 && (error || size - REQUEST_SIZE == reply_len(&request)));
    reply_encode(&request, error, again);
    REQUIRE(memcmp(again, data + REQUEST_SIZE, REPLY_SIZE) == 0);
    return 0;
}
