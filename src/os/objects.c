/* SPDX-License-Identifier: MIT */
#include "os/objects.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "os/uapi.h"

/* Weak, so that a static link does not pull the dynamic loader in. */
#pragma weak dlopen
#pragma weak dlsym

/*
 * The words of .eh_frame_hdr. Each row is two offsets from its start: a function's, and that of a
 * record whose fourth word is the function's length.
 */
enum { COUNT_WORD = 2, FIRST_ROW_WORD = 3, LENGTH_WORD = 3 };

static const int32_t *function_table(uintptr_t at)
{
    /* Version 1, with the four-byte encodings that every linker uses. */
    static const uint8_t usual[] = {1, 0x1b, 0x03, 0x3b};
    return memcmp((const void *)at, usual, sizeof usual) == 0 ? (const int32_t *)at : NULL;
}

struct pd_object pd_object_read(const struct dl_phdr_info *info)
{
    struct pd_object object = {0};
    for (const ElfW(Phdr) *h = info->dlpi_phdr; h < info->dlpi_phdr + info->dlpi_phnum; h++) {
        const uintptr_t at = info->dlpi_addr + h->p_vaddr;
        if (h->p_type == PT_LOAD && h->p_flags == (PF_R | PF_X) && !object.text.end)
            object.text = (struct pd_span){at, at + h->p_filesz};
        else if (h->p_type == PT_GNU_PROPERTY)
            object.properties = (struct pd_span){at, at + h->p_filesz};
        else if (h->p_type == PT_GNU_EH_FRAME)
            object.functions = function_table(at);
    }
    return object;
}

const char *pd_object_name(const struct dl_phdr_info *info)
{
    const char *const path = info->dlpi_name ? info->dlpi_name : "";
    const char *const slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

struct naming {
    uintptr_t addr;
    char *name;
    size_t size;
};

static int name_if_holder(struct dl_phdr_info *info, size_t size, void *ctx)
{
    (void)size;
    const struct naming *const naming = ctx;
    if (!pd_span_covers(pd_object_read(info).text,
                        (struct pd_span){naming->addr, naming->addr + 1}))
        return 0;
    snprintf(naming->name, naming->size, "%s", pd_object_name(info));
    return 1;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the callback writes through it
bool pd_object_name_at(uintptr_t addr, char *name, size_t size)
{
    struct naming naming = {addr, name, size};
    return dl_iterate_phdr(name_if_holder, &naming) != 0;
}

static int add_tls(struct dl_phdr_info *info, size_t size, void *sum)
{
    (void)size;
    for (unsigned i = 0; i < info->dlpi_phnum; i++)
        if (info->dlpi_phdr[i].p_type == PT_TLS)
            *(size_t *)sum += info->dlpi_phdr[i].p_memsz + info->dlpi_phdr[i].p_align;
    return 0;
}

size_t pd_objects_tls_size(void)
{
    size_t sum = 0;
    dl_iterate_phdr(add_tls, &sum);
    return sum;
}

size_t pd_function_count(const struct pd_object *object)
{
    return object->functions ? (uint32_t)object->functions[COUNT_WORD] : 0;
}

struct pd_span pd_function_at(const struct pd_object *object, size_t index)
{
    const char *const table = (const char *)object->functions;
    const int32_t *const row = object->functions + FIRST_ROW_WORD + 2 * index;
    uint32_t length;
    memcpy(&length, table + row[1] + LENGTH_WORD * sizeof length, sizeof length);
    const uintptr_t start = (uintptr_t)(table + row[0]);
    return (struct pd_span){start, start + length};
}

size_t pd_functions_up_to(const struct pd_object *object, uintptr_t addr)
{
    size_t low = 0;
    for (size_t high = pd_function_count(object); low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (pd_function_at(object, middle).start <= addr)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void *pd_libc_function(const char *name)
{
    if (!dlopen || !dlsym)
        return NULL;
    /* The handle is not closed: libc stays for as long as we do. */
    void *const libc = dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD);
    void *const function = libc ? dlsym(libc, name) : NULL;
    if (!function)
        dlerror(); /* the program must not see our error */
    return function;
}
