/* SPDX-License-Identifier: MIT */
/* on-rpma server|client ADDRESS PORT: the client writes a buffer, reads it back, and sends a word.
 */
#include "subject.h"

#include <librpma.h>
#include <string.h>

static struct rpma_peer *peer;
static struct rpma_mr_local *region;
static char *buffer;

static void expect_event(struct rpma_conn *connection, enum rpma_conn_event wanted)
{
    enum rpma_conn_event event;
    REQUIRE(rpma_conn_next_event(connection, &event) == 0 && event == wanted);
}

static void expect_completion(struct rpma_conn *connection)
{
    struct rpma_cq *cq;
    struct ibv_wc done;
    REQUIRE(rpma_conn_get_cq(connection, &cq) == 0);
    while (rpma_cq_get_wc(cq, 1, &done, NULL) != 0)
        REQUIRE(rpma_cq_wait(cq) == 0);
    REQUIRE(done.status == IBV_WC_SUCCESS);
}

static void serve(const char *address, const char *port)
{
    struct rpma_ep *listener;
    struct rpma_conn_req *request;
    struct rpma_conn *connection;
    char descriptor[64];
    size_t size;
    REQUIRE(rpma_mr_get_descriptor_size(region, &size) == 0 && size <= sizeof descriptor);
    REQUIRE(rpma_mr_get_descriptor(region, descriptor) == 0);
    REQUIRE(rpma_ep_listen(peer, address, port, &listener) == 0);
    REQUIRE(rpma_ep_next_conn_req(listener, NULL, &request) == 0);
    REQUIRE(rpma_conn_req_recv(request, region, page_bytes(), 8, buffer) == 0);
    const struct rpma_conn_private_data data = {descriptor, (uint8_t)size};
    REQUIRE(rpma_conn_req_connect(&request, &data, &connection) == 0);
    expect_event(connection, RPMA_CONN_ESTABLISHED);
    expect_completion(connection);
    subject_saw(buffer[0] == 'x' && buffer[page_bytes()] == 'x');
    expect_event(connection, RPMA_CONN_CLOSED);
}

static void visit(const char *address, const char *port)
{
    const int always = RPMA_F_COMPLETION_ALWAYS;
    struct rpma_conn_req *request;
    struct rpma_conn *connection;
    struct rpma_conn_private_data data;
    struct rpma_mr_remote *remote;
    REQUIRE(rpma_conn_req_new(peer, address, port, NULL, &request) == 0);
    REQUIRE(rpma_conn_req_connect(&request, NULL, &connection) == 0);
    expect_event(connection, RPMA_CONN_ESTABLISHED);
    REQUIRE(rpma_conn_get_private_data(connection, &data) == 0);
    REQUIRE(rpma_mr_remote_from_descriptor(data.ptr, data.len, &remote) == 0);
    memset(buffer, 'x', page_bytes());
    REQUIRE(rpma_write(connection, remote, 0, region, 0, page_bytes(), always, NULL) == 0);
    expect_completion(connection);
    REQUIRE(rpma_read(connection, region, page_bytes(), remote, 0, page_bytes(), always, NULL) ==
            0);
    expect_completion(connection);
    REQUIRE(rpma_send(connection, region, 0, 8, always, NULL) == 0);
    expect_completion(connection);
    subject_saw(memcmp(buffer, buffer + page_bytes(), page_bytes()) == 0);
    REQUIRE(rpma_conn_disconnect(connection) == 0);
    expect_event(connection, RPMA_CONN_CLOSED);
}

int main(int argc, char **argv)
{
    const int usage = RPMA_MR_USAGE_READ_SRC | RPMA_MR_USAGE_READ_DST | RPMA_MR_USAGE_WRITE_SRC |
                      RPMA_MR_USAGE_WRITE_DST | RPMA_MR_USAGE_SEND | RPMA_MR_USAGE_RECV;
    struct ibv_context *context;
    REQUIRE(argc == 4);
    REQUIRE(rpma_utils_get_ibv_context(argv[2], RPMA_UTIL_IBV_CONTEXT_LOCAL, &context) == 0);
    REQUIRE(rpma_peer_new(context, &peer) == 0);
    buffer = map_buffer(NULL);
    REQUIRE(rpma_mr_reg(peer, buffer, buffer_bytes(), usage, &region) == 0);
    (strcmp(argv[1], "server") == 0 ? serve : visit)(argv[2], argv[3]);
    return 0;
}
