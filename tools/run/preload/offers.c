/* SPDX-License-Identifier: MIT */
/*
 * Every protocol lays its headers out differently, so a message is searched for an address at each
 * offset and in both byte orders, and then for a key near that address.
 */
#include "offers.h"

#include "checks.h"
#include "program_memory.h"
#include "record.h"

#include <errno.h>
#include <string.h>

enum { SEARCHED = 2048, NEAR = 256, ADDRESS_SIZE = 8, KEY_SIZE = 4 };
#define LONGEST (UINT64_C(1) << 40)

struct message {
    unsigned char bytes[SEARCHED];
    size_t size;
    bool swapped; /* the byte order that is being tried is not the host's */
};

/* The key that a cache last gave out stale on this thread. Its message is not a second error. */
static _Thread_local struct {
    uint32_t key;
    bool pending;
} returned __attribute__((tls_model("initial-exec")));

static uint64_t read_64(const struct message *message, size_t at)
{
    uint64_t value = 0;
    if (at + sizeof value <= message->size)
        memcpy(&value, message->bytes + at, sizeof value);
    return message->swapped ? __builtin_bswap64(value) : value;
}

static uint32_t read_32(const struct message *message, size_t at)
{
    uint32_t value = 0;
    if (at + sizeof value <= message->size)
        memcpy(&value, message->bytes + at, sizeof value);
    return message->swapped ? __builtin_bswap32(value) : value;
}

/* The first field after the address that is not the key. Each may have 4 or 8 bytes. */
static uint64_t likely_length(const struct message *message, size_t address_at, uint32_t key)
{
    size_t at = address_at + ADDRESS_SIZE;
    at += read_64(message, at) == key   ? sizeof(uint64_t)
          : read_32(message, at) == key ? KEY_SIZE
                                        : 0;
    const uint64_t wide = read_64(message, at);
    return wide && wide < LONGEST ? wide : read_32(message, at);
}

/*
 * Addresses are reused, and any number may happen to equal the key of an old region there. So an
 * address is not stale if the key of a good region comes with it.
 */
static bool is_stale_address(struct message *message, size_t address_at, bool swapped,
                             struct finding_row *finding)
{
    message->swapped = swapped;
    const uint64_t address = read_64(message, address_at);
    const size_t first = address_at > NEAR ? address_at - NEAR : 0;
    bool stale = false;
    for (size_t at = first; at <= address_at + NEAR && at + KEY_SIZE <= message->size; at++) {
        if (at + KEY_SIZE > address_at && at < address_at + ADDRESS_SIZE)
            continue;
        const uint32_t key = read_32(message, at);
        const struct span offered = {address, likely_length(message, address_at, key)};
        const enum outcome outcome = examine_offer(key, offered, finding);
        if (outcome == OUTCOME_CHECKED || outcome == OUTCOME_UNCHECKED)
            return false;
        stale |= outcome == OUTCOME_STALE;
    }
    return stale;
}

static bool find_stale(struct message *message, struct span suspects, struct finding_row *finding)
{
    const size_t last = message->size - ADDRESS_SIZE;
    for (size_t at = 0; at <= last; at++) {
        uint64_t word;
        memcpy(&word, message->bytes + at, sizeof word);
        if (word - suspects.addr < suspects.len && is_stale_address(message, at, false, finding))
            return true;
        if (__builtin_bswap64(word) - suspects.addr < suspects.len &&
            is_stale_address(message, at, true, finding))
            return true;
    }
    return false;
}

/* It is out of line so that only a search needs this much stack. */
__attribute__((noinline)) static bool search(struct span buffer, struct span suspects,
                                             struct finding_row *finding)
{
    struct message message;
    message.size = buffer.len < SEARCHED ? buffer.len : SEARCHED;
    if (!copy_from_program(message.bytes, buffer.addr, message.size)) {
        if (!memory_can_be_copied()) /* otherwise it is a GPU's memory, which holds no header */
            count_operation(OUTCOME_UNCHECKED);
        return false;
    }
    return find_stale(&message, suspects, finding);
}

bool offers_may_be_stale(void)
{
    return suspect_addresses().len;
}

bool offers_check_message(enum call call, struct span message)
{
    if (message.len < ADDRESS_SIZE + KEY_SIZE)
        return false;
    const int error = errno;
    struct finding_row finding = {.call = call, .use = USE_OFFERED};
    const struct span suspects = suspect_addresses();
    bool found = suspects.len && search(message, suspects, &finding);
    if (found && returned.pending && returned.key == finding.key)
        found = returned.pending = false;
    if (found)
        record_finding(&finding);
    errno = error;
    return found;
}

void offers_check_returned(enum call call, uint32_t remote_key, struct span range)
{
    const int error = errno;
    struct finding_row finding = {.call = call, .use = USE_RETURNED};
    if (offers_may_be_stale() && examine_offer(remote_key, range, &finding) == OUTCOME_STALE) {
        returned.key = remote_key;
        returned.pending = true;
        record_finding(&finding);
        count_operation(OUTCOME_STALE);
    }
    errno = error;
}
