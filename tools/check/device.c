/* SPDX-License-Identifier: MIT */
/* Tests whether a device sees the pages that the process sees. */
#include "device.h"

#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

static uint64_t new_token(void)
{
    static _Atomic uint64_t count = 1;
    /* An odd factor keeps tokens distinct, and changes every byte from one to the next. */
    return atomic_fetch_add_explicit(&count, 1, memory_order_relaxed) * 0x9e3779b97f4a7c15U;
}

int device_sees_new_bytes(struct device *device, const struct pindown_ref *ref, void *addr,
                          size_t len)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    for (size_t offset = 0, piece; offset < len; offset += piece) {
        char *const at = (char *)addr + offset;
        piece = page - (uintptr_t)at % page;
        if (piece > len - offset)
            piece = len - offset;

        uint64_t token = new_token(), seen;
        const size_t size = piece < sizeof token ? piece : sizeof token;
        if (memcmp(at, &token, size) == 0)
            token = ~token;
        memcpy(at, &token, size);
        const int error = device->read(device, ref, at, size, &seen);
        if (error)
            return error;
        if (memcmp(&seen, &token, size) != 0)
            return 0;
    }
    return 1;
}
