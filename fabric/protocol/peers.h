/* SPDX-License-Identifier: MIT */
/* The table of peers, for the files of this layer. */
#ifndef FABRIC_PEERS_H
#define FABRIC_PEERS_H

#include "protocol.h"

int pd_peer_make(struct pindown_fabric *f, const union pd_address *address, struct pd_peer **made);
/* The error of a call that names a peer which pd_peer_find() does not find. */
int pd_peer_missing(uint64_t id);

#endif
