/* SPDX-License-Identifier: MIT */
#include "explain.h"
#include "rows.h"

void explain_uring(const struct uring_request *request, int result)
{
    failure_record(request->call, result < 0 ? -result : 0, &(struct failure_facts){0});
}
