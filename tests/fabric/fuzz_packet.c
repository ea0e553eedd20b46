/* SPDX-License-Identifier: MIT */
/*
 * Fuzzes the packet parser: what it accepts must be within the limits, and be written back as the
 * same bytes.
 */
#include "base/wire.h"
#include "support/fuzz.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct pd_packet packet;
    if (!pd_packet_read(data, size, &packet))
        return 0;
    unsigned char again[PD_MAX_PACKET];
    REQUIRE(packet.len <= PINDOWN_MAX_INJECT && pd_packet_size(&packet) == size);
    if (packet.type == PD_RENDEZVOUS || packet.type == PD_READ ||
        packet.type == PD_WRITE_RENDEZVOUS)
        REQUIRE(packet.word[2] > 0 && packet.word[2] <= PINDOWN_MAX_TRANSFER);
    pd_packet_write_header(&packet, again);
    pd_packet_write_body(&packet, again);
    REQUIRE(memcmp(again, data, size) == 0);
    return 0;
}
