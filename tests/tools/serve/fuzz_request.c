/* SPDX-License-Identifier: MIT */
/*
 * Fuzzes the parser of the server's messages: what it accepts must be within the limits, and have
 * no other encoding.
 */
#include "support/fuzz.h"
#include "wire.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct wire_key key = {{1}};
    struct wire_message message;
    if (wire_decode(data, size, &message))
        return 0;
    REQUIRE(message.body_len <= WIRE_MAX_BODY && message.body[message.body_len] == '\0');
    if (message.kind == WIRE_READ || message.kind == WIRE_WRITE) {
        REQUIRE(message.length > 0 && message.length <= WIRE_CHUNK);
        REQUIRE(message.offset <= INT64_MAX && message.offset + message.length <= INT64_MAX);
        REQUIRE(message.staging <= INT64_MAX && message.staging + message.length <= INT64_MAX);
    }
    REQUIRE(!wire_authentic(data, size, &key));

    unsigned char again[WIRE_MAX];
    const size_t covered = WIRE_HEADER + message.body_len;
    REQUIRE(wire_encode(&message, &key, again) == size);
    REQUIRE(memcmp(again, data, covered) == 0);
    REQUIRE(wire_authentic(again, size, &key) == (size > covered));
    return 0;
}
