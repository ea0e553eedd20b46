/* SPDX-License-Identifier: MIT */
/*
 * The least that a copy over libfabric can do: the plain socket's loop, on one connected tcp
 * endpoint, with no protocol and no checks. It is a program of its own, so that its time includes
 * libfabric's start-up.
 *
 *     bench-link-bare serve|write|read HOST
 */
#include "files.h"
#include "link.h"

#include <err.h>
#include <fcntl.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static _Alignas(4096) char buffer[BUFFER_SIZE];
static struct fid_fabric *fabric;
static struct fid_eq *events;

struct connection {
    struct fid_ep *ep;
    struct fid_cq *cq;
};

static ssize_t must(ssize_t result)
{
    if (result < 0)
        errx(EXIT_FAILURE, "%s", fi_strerror((int)-result));
    return result;
}

static int open_file(const char *path, int flags)
{
    const int fd = open(path, flags | O_CLOEXEC, 0600);
    if (fd < 0)
        err(EXIT_FAILURE, "%s", path);
    return fd;
}

static struct fi_info *await_event(uint32_t wanted)
{
    struct fi_eq_cm_entry entry;
    for (uint32_t event = FI_NOTIFY; event != wanted;)
        must(fi_eq_sread(events, &event, &entry, sizeof entry, -1, 0));
    return entry.info;
}

static struct connection open_connection(struct fi_info *info)
{
    struct fi_cq_attr attr = {.format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_UNSPEC};
    struct fid_domain *domain = NULL;
    struct connection to;
    must(fi_domain(fabric, info, &domain, NULL));
    must(fi_cq_open(domain, &attr, &to.cq, NULL));
    must(fi_endpoint(domain, info, &to.ep, NULL));
    must(fi_ep_bind(to.ep, &events->fid, 0));
    must(fi_ep_bind(to.ep, &to.cq->fid, FI_SEND | FI_RECV));
    must(fi_enable(to.ep));
    return to;
}

static size_t complete(struct connection to)
{
    struct fi_cq_msg_entry done;
    ssize_t result;
    while ((result = fi_cq_sread(to.cq, &done, 1, NULL, -1)) == -FI_EAGAIN)
        continue;
    must(result);
    return done.len;
}

static void send_buffer(struct connection to, size_t len)
{
    must(fi_send(to.ep, buffer, len, NULL, 0, NULL));
    complete(to);
}

static size_t receive_buffer(struct connection from)
{
    must(fi_recv(from.ep, buffer, sizeof buffer, NULL, 0, NULL));
    return complete(from);
}

/* An empty message ends the file, and another answers it. */
static void send_file(struct connection to, int fd)
{
    for (size_t len = 1; len;) {
        len = (size_t)must(files_read(fd, buffer, sizeof buffer));
        send_buffer(to, len);
    }
    receive_buffer(to);
}

static void receive_file(struct connection from, int fd, enum direction direction)
{
    for (size_t len; (len = receive_buffer(from));)
        must(files_write(fd, buffer, len));
    if (direction == WRITE && fdatasync(fd) != 0)
        err(EXIT_FAILURE, "fdatasync");
    send_buffer(from, 0);
}

/* It serves one write and then one read, as a turn of the benchmark has them. */
static void serve(struct fi_info *info)
{
    struct fid_pep *listener = NULL;
    must(fi_passive_ep(fabric, info, &listener, NULL));
    must(fi_pep_bind(listener, &events->fid, 0));
    must(fi_listen(listener));
    must(files_write(STDOUT_FILENO, "\n", 1));
    for (enum direction direction = WRITE; direction < DIRECTIONS; direction++) {
        const struct connection client = open_connection(await_event(FI_CONNREQ));
        must(fi_accept(client.ep, NULL, 0));
        await_event(FI_CONNECTED);
        if (direction == WRITE)
            receive_file(client, open_file(SERVED_FILE, O_WRONLY), WRITE);
        else
            send_file(client, open_file(SERVED_FILE, O_RDONLY));
    }
}

static void copy(struct fi_info *info, enum direction direction)
{
    const struct connection server = open_connection(info);
    must(fi_connect(server.ep, info->dest_addr, NULL, 0));
    await_event(FI_CONNECTED);
    if (direction == WRITE) {
        send_file(server, open_file(INPUT_FILE, O_RDONLY));
        return;
    }
    const int output = open_file(OUTPUT_FILE, O_WRONLY | O_CREAT | O_EXCL);
    struct stat served;
    if (stat(SERVED_FILE, &served) == 0) /* "pindown read" allocates its output too */
        (void)fallocate(output, FALLOC_FL_KEEP_SIZE, 0, served.st_size);
    receive_file(server, output, READ);
}

int main(int argc, char **argv)
{
    struct fi_info *const hints = fi_allocinfo(), *info = NULL;
    if (argc != 3 || !hints)
        errx(2, "this is a part of bench-link");
    const bool serving = strcmp(argv[1], "serve") == 0;
    hints->caps = FI_MSG;
    hints->ep_attr->type = FI_EP_MSG;
    hints->addr_format = FI_SOCKADDR_IN;
    hints->fabric_attr->prov_name = "tcp";
    must(fi_getinfo(FI_VERSION(1, 13), argv[2], "7466", serving ? FI_SOURCE : 0, hints, &info));
    must(fi_fabric(info->fabric_attr, &fabric, NULL));
    must(fi_eq_open(fabric, &(struct fi_eq_attr){.wait_obj = FI_WAIT_UNSPEC}, &events, NULL));
    if (serving)
        serve(info);
    else
        copy(info, strcmp(argv[1], "write") == 0 ? WRITE : READ);
    return EXIT_SUCCESS;
}
