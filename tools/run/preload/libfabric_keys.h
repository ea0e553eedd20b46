/* SPDX-License-Identifier: MIT */
/* Checks the keys that libfabric returns, which its cache may have kept for too long. */
#ifndef RUN_LIBFABRIC_KEYS_H
#define RUN_LIBFABRIC_KEYS_H

struct fid_fabric;

/* It is weak, since a build without libfabric's headers lacks it. */
__attribute__((weak, visibility("hidden"))) void libfabric_keys_follow(struct fid_fabric *fabric);

#endif
