/* SPDX-License-Identifier: MIT */
#include "import.h"
#include "report.h"

#include <errno.h>
#include <pindown/libfabric.h>
#include <pthread.h>
#include <rdma/fabric.h>
#include <rdma/fi_ext.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool imported; /* under lock */

/* A provider whose monitor does not start runs without its cache. */
static int start(struct fid_mem_monitor *monitor)
{
    (void)monitor;
    return -FI_ENOSYS;
}

static struct fi_ops_mem_monitor operations = {.size = sizeof operations, .start = start};
static struct fid_mem_monitor slot = {.fid.fclass = FI_CLASS_MEM_MONITOR,
                                      .export_ops = &operations};

static int import(void)
{
    /* libfabric applies FI_MR_CACHE_MONITOR when it starts, over any earlier import. */
    struct fi_param *params;
    int count;
    int result = fi_getparams(&params, &count);
    if (result)
        return pd_ofi_fail(result, "fi_getparams");
    fi_freeparams(params);

    struct fid *cache;
    result = fi_open(FI_VERSION(1, 13), "mr_cache", NULL, 0, 0, &cache, NULL);
    if (result)
        return pd_ofi_fail(result, "fi_open of mr_cache");
    result = fi_import_fid(cache, &slot.fid, 0);
    fi_close(cache);
    if (result == -FI_EBUSY)
        return pindown_fail(-EBUSY, "libfabric has a domain open already, or another library's "
                                    "monitor: call earlier, or set FI_MR_CACHE_MAX_COUNT=0");
    return result ? pd_ofi_fail(result, "fi_import_fid") : 0;
}

int pindown_libfabric_disable_cache(void)
{
    pthread_mutex_lock(&lock);
    const int error = imported ? 0 : import();
    imported = !error;
    pthread_mutex_unlock(&lock);
    return error;
}

bool pd_ofi_monitoring(void)
{
    return false;
}
