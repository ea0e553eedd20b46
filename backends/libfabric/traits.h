/* SPDX-License-Identifier: MIT */
/* What a provider does with registrations that its fi_info does not tell. */
#ifndef PD_OFI_TRAITS_H
#define PD_OFI_TRAITS_H

#include <pindown/pindown.h>
#include <stdbool.h>

struct fi_info;

enum { PD_OFI_WRITE_RIGHTS = PINDOWN_REMOTE_WRITE | PINDOWN_REMOTE_ATOMIC };

/* Flags of pd_ofi_traits. */
enum {
    PD_OFI_MAY_PIN = 1,          /* it may pin pages, unlike tcp, which copies with the CPU */
    PD_OFI_CLOSE_FREES = 2,      /* a failed fi_close() may have freed the region all the same */
    PD_OFI_TAKES_DMABUF = 4,     /* even in a domain without FI_HMEM */
    PD_OFI_HIDES_CACHE = 8,      /* it uses libfabric's cache, and yet repeats no key */
    PD_OFI_MAY_HIDE_CACHE = 16,  /* whether it does is not known */
    PD_OFI_CACHE_WRITES = 32,    /* it refuses a read-only page only if its cache is on */
    PD_OFI_DEVICE_WRITES = 64,   /* if it refuses a read-only page, all regions get remote write */
    PD_OFI_RECV_MAY_WRITE = 128, /* FI_RECV and FI_READ may add remote write, or may not */
};

struct pd_ofi_traits {
    uint32_t flags;
    /* The remote rights that it adds to every region, and for FI_SEND, FI_WRITE and so on. */
    uint32_t always, by_send, by_write, by_recv, by_read;
    const char *cache_off; /* the setting that switches its cache off */
};

/* Combines the traits of each layer in the provider's name. */
struct pd_ofi_traits pd_ofi_traits_of(const struct fi_info *info);

/* Whether a provider here would fail to open a domain if libfabric's monitor did not start. */
bool pd_ofi_monitor_must_start(void);

/* Whether a variable has a value, in any case. One that is not set has the value "". */
bool pd_ofi_variable_is(const char *name, const char *value);

#endif
