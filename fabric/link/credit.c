/* SPDX-License-Identifier: MIT */
/* Each message that no receive has matched costs its sender credit. */
#include "link.h"

enum { CREDIT = 1 << 20, COST_EACH = 256 };

uint32_t pd_message_cost(size_t copied)
{
    return COST_EACH + (uint32_t)copied;
}

bool pd_link_has_credit(const struct pd_link *link, size_t copied)
{
    return link->cost_sent - link->cost_credited + pd_message_cost(copied) <= CREDIT;
}

void pd_link_message_sent(struct pd_link *link, size_t copied)
{
    link->cost_sent += pd_message_cost(copied);
}

bool pd_link_message_arrived(struct pd_link *link, size_t copied)
{
    link->cost_arrived += pd_message_cost(copied);
    return link->cost_arrived - link->cost_matched <= CREDIT;
}

void pd_link_message_matched(struct pd_link *link, size_t copied)
{
    link->cost_matched += pd_message_cost(copied);
}
