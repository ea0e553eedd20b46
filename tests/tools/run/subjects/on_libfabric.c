/* SPDX-License-Identifier: MIT */
/*
 * on-libfabric PROVIDER ADDRESS: a correct program that writes a buffer to itself again and again,
 * and before the last time discards it by a system call of its own, which libfabric's memhooks
 * miss.
 */
#include "subject.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static struct fi_info *info;
static struct fid_domain *domain;
static struct fid_cq *cq;
static struct fid_ep *endpoint;
static fi_addr_t self;

static void find_provider(const char *name, const char *address)
{
    struct fi_info *const hints = fi_allocinfo();
    REQUIRE(hints);
    hints->caps = FI_MSG | FI_RMA;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    hints->fabric_attr->prov_name = strdup(name);
    if (fi_getinfo(FI_VERSION(1, 12), address, NULL, FI_SOURCE, hints, &info) != 0)
        subject_skip("libfabric has no such provider here");
    fi_freeinfo(hints);
}

static void open_endpoint(void)
{
    struct fid_fabric *fabric;
    struct fid_av *peers;
    char name[64];
    REQUIRE(fi_fabric(info->fabric_attr, &fabric, NULL) == 0);
    REQUIRE(fi_domain(fabric, info, &domain, NULL) == 0);
    REQUIRE(fi_cq_open(domain, &(struct fi_cq_attr){.size = 16}, &cq, NULL) == 0);
    REQUIRE(fi_av_open(domain, &(struct fi_av_attr){.count = 1}, &peers, NULL) == 0);
    REQUIRE(fi_endpoint(domain, info, &endpoint, NULL) == 0);
    REQUIRE(fi_ep_bind(endpoint, &cq->fid, FI_TRANSMIT | FI_RECV) == 0);
    REQUIRE(fi_ep_bind(endpoint, &peers->fid, 0) == 0 && fi_enable(endpoint) == 0);
    REQUIRE(fi_getname(&endpoint->fid, name, &(size_t){sizeof name}) == 0);
    REQUIRE(fi_av_insert(peers, name, 1, &self, 0, NULL) == 1);
}

static struct fid_mr *register_buffer(void *buffer, uint64_t access)
{
    static uint64_t key;
    struct fid_mr *mr;
    REQUIRE(fi_mr_reg(domain, buffer, buffer_bytes(), access, 0, ++key, 0, &mr, NULL) == 0);
    return mr;
}

/* Returns whether the byte arrived. */
static bool write_to_self(char *from, char *to, char byte)
{
    const time_t deadline = time(NULL) + 120;
    struct fid_mr *const source = register_buffer(memset(from, byte, buffer_bytes()), FI_WRITE);
    struct fid_mr *const target = register_buffer(memset(to, 0, buffer_bytes()), FI_REMOTE_WRITE);
    const uint64_t where = info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)to : 0;
    struct fi_cq_tagged_entry done;
    while (fi_write(endpoint, from, buffer_bytes(), fi_mr_desc(source), self, where,
                    fi_mr_key(target), NULL) == -FI_EAGAIN)
        REQUIRE(fi_cq_read(cq, &done, 1) == -FI_EAGAIN && time(NULL) < deadline);
    const volatile char *const last = to + buffer_bytes() - 1;
    for (bool completed = false; !completed || !*last;) {
        completed |= fi_cq_read(cq, &done, 1) == 1;
        REQUIRE(time(NULL) < deadline);
    }
    REQUIRE(fi_close(&source->fid) == 0 && fi_close(&target->fid) == 0);
    return *last == byte;
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 3);
    find_provider(argv[1], argv[2]);
    open_endpoint();
    char *const from = map_buffer(NULL), *const to = map_buffer(NULL);
    for (int i = 0; i < 4; i++)
        REQUIRE(write_to_self(from, to, (char)('a' + i)));
    AT("release", syscall(SYS_madvise, from, buffer_bytes(), MADV_DONTNEED));
    subject_saw(AT("use", write_to_self(from, to, 'z')));
    return 0;
}
