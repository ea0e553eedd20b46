/* SPDX-License-Identifier: MIT */
/* The top of pindown-fabric's layers, which docs/architecture.md draws. */
#ifndef FABRIC_ENDPOINT_H
#define FABRIC_ENDPOINT_H

#include "protocol/protocol.h"

extern const struct pd_loop pd_endpoint_loop;

void pd_endpoint_receive(struct pd_ofi *ofi, const unsigned char *bytes, size_t size);
/* Completes what a peer has left undone, and frees it. The provider must have let go of it. */
void pd_endpoint_drop(struct pd_peer *peer);

#endif
