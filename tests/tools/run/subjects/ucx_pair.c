/* SPDX-License-Identifier: MIT */
#include "ucx_pair.h"

#include "subject.h"

#include <time.h>
#include <ucp/api/ucp.h>

static ucp_worker_h sender, receiver;
static ucp_ep_h endpoint;

void pair_connect(void)
{
    const ucp_params_t wanted = {UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    ucp_context_h context;
    if (ucp_init(&wanted, NULL, &context) != UCS_OK)
        subject_skip("UCX has no such transport here");
    REQUIRE(ucp_worker_create(context, &(ucp_worker_params_t){0}, &sender) == UCS_OK);
    REQUIRE(ucp_worker_create(context, &(ucp_worker_params_t){0}, &receiver) == UCS_OK);
    ucp_address_t *address;
    REQUIRE(ucp_worker_get_address(receiver, &address, &(size_t){0}) == UCS_OK);
    const ucp_ep_params_t peer = {UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address};
    REQUIRE(ucp_ep_create(sender, &peer, &endpoint) == UCS_OK);
}

static void complete(void *request)
{
    const time_t deadline = time(NULL) + 120;
    REQUIRE(!UCS_PTR_IS_ERR(request));
    while (request && ucp_request_check_status(request) == UCS_INPROGRESS) {
        ucp_worker_progress(sender);
        ucp_worker_progress(receiver);
        REQUIRE(time(NULL) < deadline);
    }
    if (request)
        ucp_request_free(request);
}

void pair_send(const char *from, char *to, size_t size)
{
    const ucp_request_param_t plain = {0};
    void *const receive = ucp_tag_recv_nbx(receiver, to, size, 0, 0, &plain);
    complete(ucp_tag_send_nbx(endpoint, from, size, 0, &plain));
    complete(receive);
}
