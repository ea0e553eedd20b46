/* SPDX-License-Identifier: MIT */
#include "shared_queue.h"

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* rxm obeys this variable whatever we ask for, so the user has then decided. */
static bool is_overridden(void)
{
    return getenv("FI_OFI_RXM_USE_SRX") != NULL;
}

/* Asks the verbs provider, which lies under rxm, for the same NIC with a shared queue. */
static int find_nic(const struct fi_info *rxm, struct fi_info **nic)
{
    struct fi_info *const hints = fi_allocinfo();
    if (!hints)
        return -FI_ENOMEM;
    hints->caps = FI_MSG;
    hints->mode = ~UINT64_C(0);
    hints->addr_format = rxm->addr_format;
    hints->src_addr = rxm->src_addr;
    hints->src_addrlen = rxm->src_addrlen;
    hints->ep_attr->type = FI_EP_MSG;
    hints->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
    hints->domain_attr->mr_mode = rxm->domain_attr->mr_mode | FI_MR_LOCAL;
    hints->domain_attr->name = rxm->domain_attr->name;
    hints->fabric_attr->prov_name = (char *)"verbs";
    const int result = fi_getinfo(rxm->fabric_attr->api_version, NULL, NULL, 0, hints, nic);
    hints->src_addr = hints->domain_attr->name = hints->fabric_attr->prov_name = NULL;
    fi_freeinfo(hints);
    return result == -FI_ENODATA ? -FI_EOPNOTSUPP : result;
}

int pd_shared_queue_is_offered(const struct fi_info *rxm)
{
    struct fi_info *nic = NULL;
    const int result = is_overridden() ? 0 : find_nic(rxm, &nic);
    fi_freeinfo(nic);
    return result;
}

static int make_queue(struct fid_fabric *fabric, struct fi_info *nic)
{
    struct fid_domain *domain;
    int result = fi_domain(fabric, nic, &domain, NULL);
    if (result)
        return result;
    struct fid_ep *queue;
    result = fi_srx_context(domain, &(struct fi_rx_attr){.size = 1, .iov_limit = 1}, &queue, NULL);
    if (!result)
        fi_close(&queue->fid);
    fi_close(&domain->fid);
    /* A lack of memory may pass, and must not move the endpoint to another provider than its
     * peers'. */
    return result == -FI_ENOSYS || result == -FI_EINVAL ? -FI_EOPNOTSUPP : result;
}

int pd_shared_queue_works(const struct fi_info *rxm)
{
    if (is_overridden())
        return 0;
    struct fi_info *nic = NULL;
    struct fid_fabric *fabric;
    int result = find_nic(rxm, &nic);
    if (!result)
        result = fi_fabric(nic->fabric_attr, &fabric, NULL);
    if (!result) {
        result = make_queue(fabric, nic);
        fi_close(&fabric->fid);
    }
    fi_freeinfo(nic);
    return result;
}

/*
 * A library cannot safely set the variable. But rxm also uses a shared queue if the provider's name
 * starts with tcp, and the last core provider named is still the one that it takes.
 */
int pd_shared_queue_request(struct fi_info *rxm)
{
    char *const name = strdup("tcp;verbs;ofi_rxm");
    if (!name)
        return -FI_ENOMEM;
    free(rxm->fabric_attr->prov_name);
    rxm->fabric_attr->prov_name = name;
    return 0;
}
