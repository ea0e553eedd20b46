/* SPDX-License-Identifier: MIT */
#include "gpu.h"

#include "interpose.h"

/* These are from cuda.h, which the build does not need. */
enum { ATTRIBUTE_MEMORY_TYPE = 2, ATTRIBUTE_IS_MANAGED = 8, MEMORY_TYPE_DEVICE = 2 };
typedef int get_attributes_fn(unsigned count, int *names, void **places, unsigned long long addr);

enum gpu_kind gpu_kind_of(uint64_t addr)
{
    static struct interposed entry = {.name = "cuPointerGetAttributes"};
    get_attributes_fn *const get = (get_attributes_fn *)interpose_real(&entry);
    unsigned type = 0, managed = 0;
    int names[] = {ATTRIBUTE_MEMORY_TYPE, ATTRIBUTE_IS_MANAGED};
    if (!get || get(2, names, (void *[]){&type, &managed}, addr) != 0)
        return GPU_NONE;
    return managed ? GPU_MANAGED : type == MEMORY_TYPE_DEVICE ? GPU_DEVICE : GPU_NONE;
}
