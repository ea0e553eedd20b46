/* SPDX-License-Identifier: MIT */
/*
 * A library to preload into "pindown stress". It injects the fault that SABOTAGE names, which the
 * run must notice.
 */
#include <dlfcn.h>
#include <pindown/fabric.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

enum { MARKED = 5000 }; /* only payloads of at least this size are harmed */

static bool doing(const char *harm, size_t len)
{
    const char *const chosen = getenv("SABOTAGE");
    return len >= MARKED && chosen && strcmp(chosen, harm) == 0;
}

static void flip(const char *harm, const void *buffer, size_t len, size_t from_end)
{
    if (doing(harm, len))
        ((unsigned char *)buffer)[len - from_end] ^= 0x10;
}

int pindown_fabric_send(struct pindown_fabric *fabric, uint64_t peer, const void *buf, size_t len,
                        int timeout_ms, void *context)
{
    struct pindown_ref *ref;
    flip("msg", buf, len, 1);
    if (doing("server_crash", len))
        raise(SIGABRT);
    if (doing("leaked_pin", len))
        pindown_get(pindown_fabric_cache(fabric), buf, len, 0, &ref);
    if (doing("leaked_memory", len))
        (void)mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE,
                   -1, 0);
    return REAL(pindown_fabric_send)(fabric, peer, buf, len - doing("short", len), timeout_ms,
                                     context);
}

int pindown_fabric_send_tagged(struct pindown_fabric *fabric, uint64_t peer, uint64_t tag,
                               const void *buf, size_t len, int timeout_ms, void *context)
{
    flip("tag", buf, len, 1);
    return REAL(pindown_fabric_send_tagged)(fabric, peer, tag + doing("lost", len), buf, len,
                                            timeout_ms, context);
}

int pindown_remote_write(struct pindown_remote *remote, uint64_t offset, const void *buf,
                         size_t len, int timeout_ms, void *context)
{
    flip("write", buf, len, 1);
    return REAL(pindown_remote_write)(remote, offset - doing("shifted", len), buf, len, timeout_ms,
                                      context);
}

int pindown_region_expose(struct pindown_fabric *fabric, void *addr, size_t len, unsigned access,
                          struct pindown_region **region)
{
    if (access == PINDOWN_REMOTE_READ)
        flip("read", addr, len, 100);
    if (doing("client_crash", len))
        raise(SIGABRT);
    return REAL(pindown_region_expose)(fabric, addr, len, access, region);
}
