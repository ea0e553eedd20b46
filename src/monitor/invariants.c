/* SPDX-License-Identifier: MIT */
/* Runs the checker of each structure in the monitor, and of those below it. */
#include "monitor/monitor.h"
#include "monitor/own_nodes.h"
#include "monitor/userfaultfd/descriptor.h"
#include "monitor/userfaultfd/record.h"

#ifdef PINDOWN_TEST_POINTS
const char *pd_monitor_check(void)
{
    /* A call that releases pages returns as soon as its event is read. */
    pd_monitor_flush_events();
    PD_CHECK(pd_nodes_check());
    PD_CHECK(pd_index_check());
    PD_CHECK(pd_in_progress_check());
    PD_CHECK(pd_own_nodes_check());
    PD_CHECK(pd_uffd_descriptor_check());
    return pd_uffd_record_check();
}
#endif
