/* SPDX-License-Identifier: MIT */
/* The served file or device. Calls return 0 or a negative errno, with pindown_last_error() set. */
#ifndef SERVE_STORE_H
#define SERVE_STORE_H

#include "../../fabric/base/storage.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct store {
    struct pd_storage storage;
    const char *kind;
    const char *unwritable; /* why writes are refused, or NULL */
};

int store_open(const char *path, bool read_only, struct store *store);
void store_close(const struct store *store);

/* The size now, which another program may change at any time. */
int store_size(const struct store *store, uint64_t *size);
int store_check_range(const struct store *store, uint64_t offset, uint64_t len);
int store_check_writable(const struct store *store);

int store_read(const struct store *store, void *buffer, size_t len, uint64_t offset);
int store_write(const struct store *store, const void *buffer, size_t len, uint64_t offset);

/* Makes every finished store_write() durable. May run beside the other calls. */
int store_sync(const struct store *store);

#endif
