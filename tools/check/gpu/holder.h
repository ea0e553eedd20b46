/* SPDX-License-Identifier: MIT */
/*
 * A backend that needs no NIC. It keeps hold of the memory that was behind a range, as a
 * registration would, so that its bytes can be compared with those at the range later.
 */
#ifndef CHECK_GPU_HOLDER_H
#define CHECK_GPU_HOLDER_H

#include "../../../backends/cuda/sample.h"

/* With HELD_BY_NOTHING, a registration counts as stale if it is older than the last replacement. */
enum held_by { HELD_BY_NOTHING, HELD_BY_EXPORT, HELD_BY_MAPPING };

struct holder {
    struct pd_cuda_sample sample;
    unsigned replacements;
    enum held_by held_by; /* of the last pin */
};

/* Its ctx is a struct holder, and its gets are for all of the sample. */
extern const struct pindown_backend holder_backend;

/* Stores new bytes all over the sample. Returns 1 if the registration has them, 0, or an error. */
int holder_sees_new_bytes(const struct holder *holder, const struct pindown_ref *ref);

#endif
