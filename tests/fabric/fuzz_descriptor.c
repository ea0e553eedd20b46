/* SPDX-License-Identifier: MIT */
/*
 * Fuzzes the descriptor parser: what it accepts must have sane bounds, and be written back as the
 * same bytes.
 */
#include "base/wire.h"
#include "support/fuzz.h"

#include <string.h>

static void try_bytes(const unsigned char *bytes, size_t size)
{
    struct pd_descriptor d;
    if (pd_descriptor_read(bytes, size, &d) != 0)
        return;
    unsigned char again[PINDOWN_DESCRIPTOR_SIZE];
    REQUIRE(d.len > 0 && d.addr + d.len > d.addr && d.skew < 8);
    REQUIRE(!(d.traits & PD_NIC_PERSISTS) || (d.traits & PD_ONE_SIDED));
    pd_descriptor_write(&d, again);
    REQUIRE(size == sizeof again && memcmp(again, bytes, size) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    try_bytes(data, size);
    /* A mutation seldom keeps the checksum right, so any fields are also tried with a good one. */
    struct pd_descriptor any;
    unsigned char with_checksum[PINDOWN_DESCRIPTOR_SIZE];
    if (size >= sizeof any) {
        memcpy(&any, data, sizeof any);
        pd_descriptor_write(&any, with_checksum);
        try_bytes(with_checksum, sizeof with_checksum);
    }
    return 0;
}
