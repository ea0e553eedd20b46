/* SPDX-License-Identifier: MIT */
#include "explain.h"
#include "rows.h"

void explain_verbs(const struct verbs_request *request, int error)
{
    const struct failure_facts facts = {.addr = request->range.addr, .len = request->range.len};
    failure_record(request->call, error, &facts);
}
