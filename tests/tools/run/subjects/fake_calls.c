/* SPDX-License-Identifier: MIT */
/* fake-calls LIBRARY SCENE: opens the fake libibverbs privately, and takes its functions by name.
 */
#include "subject.h"
#include "verbs_newer.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <sys/mman.h>

#undef ibv_reg_mr

#define VERB(name) ((__typeof__(&(name)))dlsym(library, #name))

static void *library;
static struct ibv_pd *pd;
static char *buffer;

static struct ibv_mr *register_and_discard(int access)
{
    struct ibv_mr *const mr = VERB(ibv_reg_mr)(pd, buffer, buffer_bytes(), access);
    REQUIRE(mr);
    discard(buffer);
    return mr;
}

static void post(const struct ibv_mr *mr, const char *addr)
{
    struct ibv_qp qp = {.context = pd->context};
    struct ibv_sge sge = {(uintptr_t)addr, 8, mr->lkey};
    struct ibv_recv_wr wr = {.sg_list = &sge, .num_sge = 1}, *bad;
    REQUIRE(ibv_post_recv(&qp, &wr, &bad) == 0);
}

static void plain(void)
{
    const struct ibv_mr *const mr =
        AT("registration", register_and_discard(IBV_ACCESS_REMOTE_WRITE));
    AT("use", post(mr, buffer));
}

static void zero_based(void)
{
    AT("use", post(register_and_discard(IBV_ACCESS_ZERO_BASED), NULL));
}

static struct ibv_mr *register_extended(uint64_t given, uint64_t iova)
{
    struct ibv_mr *(*const reg)(struct ibv_pd *, struct mr_attributes *) =
        dlsym(library, "ibv_reg_mr_ex");
    struct ibv_mr *const mr =
        reg(pd, &(struct mr_attributes){buffer_bytes(), 0, given, iova, buffer, -1, 0});
    discard(buffer);
    return mr;
}

static void extended(void)
{
    AT("use", post(register_extended(GIVEN_ADDR, 1), buffer));
}

static void extended_iova(void)
{
    AT("use", post(register_extended(GIVEN_ADDR | GIVEN_IOVA, 0), NULL));
}

static void providers_buffer(void)
{
    struct ibv_mr *(*const reg)(struct ibv_pd *, void *, void *, size_t, int) =
        dlsym(library, "ibv_reg_buf_mr");
    const struct ibv_mr *const mr = AT("registration", reg(pd, NULL, buffer, buffer_bytes(), 0));
    discard(buffer);
    AT("use", post(mr, buffer));
}

static void exempt(void)
{
    post(register_and_discard(IBV_ACCESS_ON_DEMAND), buffer);
    post(VERB(ibv_reg_mr)(pd, NULL, SIZE_MAX, IBV_ACCESS_ON_DEMAND), buffer);
}

static void dmabuf(void)
{
    const struct ibv_mr *const mr =
        AT("registration", VERB(ibv_reg_dmabuf_mr)(pd, 0, buffer_bytes(), (uintptr_t)buffer, 0, 0));
    post(mr, buffer);
    AT("release", munmap(buffer, buffer_bytes()));
    AT("use", post(mr, map_buffer(buffer)));
}

static void extended_dmabuf(void)
{
    AT("use", post(register_extended(GIVEN_FD | GIVEN_IOVA, (uintptr_t)buffer), buffer));
}

static void dmabuf_by_offset(void)
{
    post(VERB(ibv_reg_dmabuf_mr)(pd, 0, buffer_bytes(), 0, 0, 0), NULL);
}

static void rereg_translation(void)
{
    const int flags = IBV_REREG_MR_CHANGE_TRANSLATION;
    struct ibv_mr *const mr = register_and_discard(0);
    REQUIRE(AT("registration", VERB(ibv_rereg_mr)(mr, flags, NULL, buffer, page_bytes(), 0)) == 0);
    post(mr, buffer);
    AT("release", discard(buffer));
    AT("use", post(mr, buffer));
}

static void rereg_access(void)
{
    struct ibv_mr *const mr = AT("registration", register_and_discard(0));
    REQUIRE(VERB(ibv_rereg_mr)(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 1) == 0);
    AT("use", post(mr, buffer));
}

static void failures(void)
{
    const int flags = IBV_REREG_MR_CHANGE_TRANSLATION;
    REQUIRE(!VERB(ibv_reg_mr)(pd, buffer, 0, 0) && errno == EDOM);
    struct ibv_mr *const mr = AT("registration", register_and_discard(0));
    REQUIRE(VERB(ibv_rereg_mr)(mr, flags, NULL, buffer, 0, 0) == IBV_REREG_MR_ERR_INPUT);
    mr->handle = 1;
    REQUIRE(VERB(ibv_dereg_mr)(mr) == EBUSY);
    AT("use", post(mr, buffer));
}

static void peer_writable(void)
{
    for (int i = 0; i < 3; i++) {
        struct ibv_mr *const mr = register_and_discard(IBV_ACCESS_REMOTE_WRITE);
        discard(buffer);
        if (i)
            REQUIRE(VERB(ibv_dereg_mr)(mr) == 0);
    }
}

static void closed_device(void)
{
    const struct ibv_mr *const mr = register_and_discard(0);
    REQUIRE(VERB(ibv_close_device)(pd->context) == 0);
    post(mr, buffer);
}

/*
 * This deregisters more ranges than the tracer remembers, so registering the last one again counts
 * as a repeat, and the first does not.
 */
static void many(void)
{
    enum { COUNT = 20000 };
    for (size_t len = 1; len <= COUNT; len++)
        REQUIRE(VERB(ibv_dereg_mr)(VERB(ibv_reg_mr)(pd, buffer + len % 2, len / 2 + 1, 0)) == 0);
    REQUIRE(VERB(ibv_reg_mr)(pd, buffer + 1, 1, 0));
    REQUIRE(VERB(ibv_reg_mr)(pd, buffer, COUNT / 2 + 1, 0));
}

static void huge(void)
{
    const size_t size = (size_t)4 << 30;
    char *const memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        subject_skip("cannot map 4 GiB");
    struct ibv_mr *const mr = VERB(ibv_reg_mr)(pd, memory, size, 0);
    AT("release", discard(memory + size - buffer_bytes()));
    post(mr, memory);
    AT("use", post(mr, memory + size - 8));
    REQUIRE(VERB(ibv_dereg_mr)(mr) == 0);
}

/* NOLINTNEXTLINE(misc-no-recursion): each path down is a stack of its own */
static void post_from_all_paths(const struct ibv_mr *mr, int depth)
{
    if (depth == 0) {
        post(mr, buffer);
        return;
    }
    post_from_all_paths(mr, depth - 1);
    post_from_all_paths(mr, depth - 1);
}

static void flood(void)
{
    post_from_all_paths(register_and_discard(0), 16);
}

/* What the loader tells a program is the same as without the tracer. */
static void lookups(void)
{
    REQUIRE(!dlsym(RTLD_DEFAULT, "io_uring_submit") && dlerror());
    REQUIRE(!dlsym(library, "ibv_reg_mr_iova") && dlerror());
    REQUIRE(dlsym(library, "ibv_reg_mr") && !dlerror());
    /* From the program, the next definition is the tracer's own; from the tracer it is libc's. */
    REQUIRE(dlsym(RTLD_NEXT, "dlsym") == dlsym(RTLD_DEFAULT, "dlsym"));
    REQUIRE(dlvsym(RTLD_NEXT, "fi_fabric", "FABRIC_1.1"));
}

int main(int argc, char **argv)
{
    static const struct scene scenes[] = {
        {"plain", plain},
        {"zero-based", zero_based},
        {"extended", extended},
        {"extended-iova", extended_iova},
        {"providers-buffer", providers_buffer},
        {"exempt", exempt},
        {"dmabuf", dmabuf},
        {"extended-dmabuf", extended_dmabuf},
        {"dmabuf-by-offset", dmabuf_by_offset},
        {"rereg-translation", rereg_translation},
        {"rereg-access", rereg_access},
        {"failures", failures},
        {"peer-writable", peer_writable},
        {"closed-device", closed_device},
        {"many", many},
        {"huge", huge},
        {"flood", flood},
        {"lookups", lookups},
        {NULL, NULL},
    };
    REQUIRE(argc == 3 && (library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL)));
    pd = VERB(ibv_alloc_pd)(VERB(ibv_open_device)(NULL));
    buffer = map_buffer(NULL);
    subject_play(scenes, argv[2]);
    return 0;
}
