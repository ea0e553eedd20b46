/* SPDX-License-Identifier: MIT */
/* A device that really pins pages: io_uring or verbs, by the file that is linked. */
#ifndef TESTS_PORT_H
#define TESTS_PORT_H

#include <stddef.h>
#include <stdint.h>

/* One thread at a time for each port. Failures end the program. */
struct port;

struct port *port_open(void);
uintptr_t port_register(struct port *port, void *addr, size_t len);
void port_deregister(struct port *port, uintptr_t key);

/* The eight bytes at addr, as the device sees them. */
uint64_t port_read(struct port *port, uintptr_t key, const void *addr);

#endif
