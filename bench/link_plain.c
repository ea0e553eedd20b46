/* SPDX-License-Identifier: MIT */
/*
 * The yardstick: one blocking TCP socket, with one thread at each end. A write is answered after
 * fdatasync. A read leaves its output in the page cache, as "pindown read" does.
 */
#include "files.h"
#include "link.h"
#include "samples.h"

#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { PORT = 7465 };

/* A request is one of these bytes, and for the last two the data. */
enum request { PLAIN_PING, PLAIN_READ, PLAIN_WRITE, PLAIN_APPEND };

static ssize_t must(ssize_t result, const char *what)
{
    if (result < 0)
        err(EXIT_FAILURE, "plain socket: %s", what);
    return result;
}

static void put(int fd, const void *bytes, size_t len)
{
    must(files_write(fd, bytes, len), "write");
}

static void copy_to_end(int from, int to)
{
    static _Alignas(4096) char buffer[BUFFER_SIZE];
    for (ssize_t len; (len = must(files_read(from, buffer, sizeof buffer), "read")) > 0;)
        put(to, buffer, (size_t)len);
}

static int open_socket(const struct route *route, struct sockaddr_in *address)
{
    *address = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(PORT)};
    inet_pton(AF_INET, route->host, &address->sin_addr);
    const int fd = (int)must(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"), on = 1;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    return fd;
}

/* The record is durable before the length that covers it. */
static void take_record(int client, int file, uint64_t *end)
{
    char record[RECORD_SIZE];
    must(files_read(client, record, sizeof record), "read");
    must(pwrite(file, record, sizeof record, (off_t)*end), "pwrite");
    must(fdatasync(file), "fdatasync");
    *end += sizeof record;
    must(pwrite(file, end, sizeof *end, 0), "pwrite");
}

static void serve_client(int client, int file)
{
    uint64_t end = LOG_START;
    for (char request; read(client, &request, 1) == 1;) {
        if (request == PLAIN_READ) {
            copy_to_end(file, client);
            return;
        }
        if (request == PLAIN_WRITE)
            copy_to_end(client, file);
        if (request == PLAIN_APPEND)
            take_record(client, file, &end);
        if (request != PLAIN_PING)
            must(fdatasync(file), "fdatasync");
        put(client, &request, 1);
    }
}

pid_t plain_serve(const struct route *route)
{
    const pid_t server = process_fork_server();
    if (server)
        return server;
    struct sockaddr_in address;
    const int listener = open_socket(route, &address);
    must(bind(listener, (const struct sockaddr *)&address, sizeof address), "bind");
    must(listen(listener, 1), "listen");
    put(STDOUT_FILENO, "\n", 1);
    for (;;) {
        const int file = (int)must(open(SERVED_FILE, O_RDWR | O_CLOEXEC), SERVED_FILE);
        const int client = (int)must(accept4(listener, NULL, NULL, SOCK_CLOEXEC), "accept");
        serve_client(client, file);
        close(client);
        close(file);
    }
}

static int connect_to(const struct route *route)
{
    struct sockaddr_in address;
    const int fd = open_socket(route, &address);
    must(connect(fd, (const struct sockaddr *)&address, sizeof address), "connect");
    return fd;
}

static void await_answer(int server)
{
    if (read(server, &(char){0}, 1) != 1)
        errx(EXIT_FAILURE, "plain socket: no answer");
}

void plain_copy(const struct route *route, enum direction direction)
{
    const int server = connect_to(route);
    put(server, &(char){direction == WRITE ? PLAIN_WRITE : PLAIN_READ}, 1);
    if (direction == READ) {
        const int output = open(OUTPUT_FILE, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        copy_to_end(server, (int)must(output, OUTPUT_FILE));
        return;
    }
    copy_to_end((int)must(open(INPUT_FILE, O_RDONLY | O_CLOEXEC), INPUT_FILE), server);
    shutdown(server, SHUT_WR);
    await_answer(server);
}

/* With no records, the requests are pings. */
void plain_append(const struct route *route, const char *records, size_t count, double *ns)
{
    const int server = connect_to(route);
    for (size_t i = 0; i < count; i++) {
        char request[1 + RECORD_SIZE] = {records ? PLAIN_APPEND : PLAIN_PING};
        if (records)
            memcpy(request + 1, records + i * RECORD_SIZE, RECORD_SIZE);
        const double start = now_ns();
        put(server, request, records ? sizeof request : 1);
        await_answer(server);
        ns[i] = now_ns() - start;
    }
    close(server);
}

void plain_ping(const struct route *route, size_t count, double *ns)
{
    plain_append(route, NULL, count, ns);
}
