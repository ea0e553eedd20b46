/* SPDX-License-Identifier: MIT */
/* An RDMA device connected to itself. What "the device sees" is what reaches the peer. */
#ifndef CHECK_DEVICE_VERBS_H
#define CHECK_DEVICE_VERBS_H

#include "device.h"

/* The bytes go by an RDMA write, through the local key. A NULL name takes the first device. */
device_open_fn device_open_verbs;

/* The peer fetches them by an RDMA read, through the remote key. */
device_open_fn device_open_verbs_remote;

#endif
