/* SPDX-License-Identifier: MIT */
/*
 * A correct program that sends a buffer to a second worker twice, and in between discards it by a
 * system call of its own, which UCX's hooks miss.
 */
#include "subject.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

static ucp_worker_h sender, receiver;
static ucp_ep_h endpoint;

static void connect_workers(void)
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

/* Returns whether the byte arrived. */
static bool send_buffer(char *from, char *to, char byte)
{
    const ucp_request_param_t plain = {0};
    memset(from, byte, buffer_bytes());
    void *const receive = ucp_tag_recv_nbx(receiver, to, buffer_bytes(), 0, 0, &plain);
    complete(ucp_tag_send_nbx(endpoint, from, buffer_bytes(), 0, &plain));
    complete(receive);
    return to[buffer_bytes() - 1] == byte;
}

int main(void)
{
    connect_workers();
    char *const from = map_buffer(NULL), *const to = map_buffer(NULL);
    REQUIRE(send_buffer(from, to, 'a'));
    AT("release", syscall(SYS_madvise, from, buffer_bytes(), MADV_DONTNEED));
    subject_saw(AT("use", send_buffer(from, to, 'b')));
    return 0;
}
