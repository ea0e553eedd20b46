/* SPDX-License-Identifier: MIT */
/* Addresses as people type them. */
#ifndef FABRIC_ADDRESS_H
#define FABRIC_ADDRESS_H

#include <netinet/in.h>
#include <pindown/fabric.h>
#include <stdbool.h>

/* Unused bytes are zero, since libfabric compares addresses as bytes. */
union pd_address {
    struct sockaddr_in6 v6;
    struct sockaddr_in v4;
    struct sockaddr any;
};

/* Without look_up a host name is an error, and the call never blocks. */
int pd_address_read(const char *text, bool look_up, union pd_address *address);
void pd_address_describe(const union pd_address *address, struct pindown_address *out);
/* The address, with port 0, from which this machine would reach another. */
int pd_address_toward(const union pd_address *to, union pd_address *from);
/* The descriptor of this process's TCP socket that listens there, or -1. */
int pd_address_find_listener(const union pd_address *address);
void pd_address_set_port(union pd_address *address, unsigned port);
unsigned pd_address_port(const union pd_address *address);
socklen_t pd_address_size(const union pd_address *address);
bool pd_address_equal(const union pd_address *a, const union pd_address *b);
bool pd_address_is_loopback(const union pd_address *address);
bool pd_address_is_wildcard(const union pd_address *address);

#endif
