/* SPDX-License-Identifier: MIT */
/* pindown write and pindown read: the pipelines between a local file and a session. */
#include "copy.h"

#include "cli.h"
#include "client.h"
#include "files.h"
#include "network.h"
#include "progress.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct copy {
    const struct options *options;
    struct pindown_address address;
    struct client client;
    struct progress progress;
    const char *name; /* of the local file */
    int fd;
    uint64_t requested;
};

static int find_server(struct copy *copy)
{
    const int status = network_resolve(copy->options, &copy->address);
    if (status == CLI_OK && !copy->address.port)
        return cli_usage_error("a server cannot be at port 0; use the port that it printed");
    return status;
}

static int local_failure(const struct copy *copy, int error)
{
    return pindown_fail(error, "%s: %s", copy->name, strerror(-error));
}

static int check_range(const struct copy *copy, uint64_t len)
{
    const uint64_t offset = copy->options->offset, size = copy->client.size;
    if (offset > size)
        return pindown_fail(
            -ERANGE, "offset %" PRIu64 " is past the end of the served file (%" PRIu64 " bytes)",
            offset, size);
    if (len > size - offset)
        return pindown_fail(-ERANGE,
                            "%" PRIu64 " bytes at offset %" PRIu64
                            " pass the end of the served file (%" PRIu64 " bytes)",
                            len, offset, size);
    return 0;
}

static size_t chunk_of(uint64_t remaining)
{
    return remaining < WIRE_CHUNK ? (size_t)remaining : WIRE_CHUNK;
}

/* The bytes left in the input, or PROGRESS_UNKNOWN. Files in /proc claim to be empty. */
static uint64_t remaining_input(int fd)
{
    struct stat info;
    if (fstat(fd, &info) != 0 || !(S_ISBLK(info.st_mode) || S_ISREG(info.st_mode)))
        return PROGRESS_UNKNOWN;
    const off_t here = lseek(fd, 0, SEEK_CUR), end = lseek(fd, 0, SEEK_END);
    lseek(fd, here, SEEK_SET);
    return here < 0 || end <= 0 ? PROGRESS_UNKNOWN : end > here ? (uint64_t)(end - here) : 0;
}

static int input_too_short(const struct copy *copy, uint64_t len)
{
    return pindown_fail(-ENODATA, "%s has only %" PRIu64 " bytes, and --length asks for %" PRIu64,
                        copy->name, len, copy->options->length);
}

/*
 * Sets *last at the end of the input. A pipe's length is not known in advance, so each chunk is
 * checked against --length and the served file's size before it is sent.
 */
static int send_chunk(struct copy *copy, char *chunk, bool *last)
{
    const struct options *const options = copy->options;
    const size_t wanted =
        options->has_length ? chunk_of(options->length - copy->requested) : (size_t)WIRE_CHUNK;
    const ssize_t got = files_read(copy->fd, chunk, wanted);
    if (got < 0)
        return local_failure(copy, (int)got);
    const size_t len = (size_t)got;
    if (options->has_length && len < wanted)
        return input_too_short(copy, copy->requested + len);
    if (check_range(copy, copy->requested + len) != 0)
        return pindown_fail(-ERANGE, "at least %s", pindown_last_error());
    *last = len < WIRE_CHUNK;
    if (len == 0)
        return 0;
    const uint64_t offset = options->offset + copy->requested;
    copy->requested += len;
    return client_start(&copy->client, WIRE_WRITE, offset, len);
}

static int confirm_chunk(struct copy *copy)
{
    struct client_request finished;
    const int error = client_finish(&copy->client, &finished);
    if (!error)
        progress_add(&copy->progress, finished.len);
    return error;
}

static int send_all(struct copy *copy)
{
    const struct options *const options = copy->options;
    const uint64_t available = remaining_input(copy->fd);
    if (options->has_length && available < options->length)
        return input_too_short(copy, available);
    const uint64_t total = options->has_length ? options->length : available;
    int error = client_open(options, &copy->address, true, total, &copy->client);
    if (!error)
        error = check_range(copy, total == PROGRESS_UNKNOWN ? 0 : total);
    if (error)
        return error;
    progress_start(&copy->progress, !options->quiet && !isatty(copy->fd), total);
    for (bool last = false; !error && (!last || copy->client.unfinished);) {
        char *const chunk = last ? NULL : client_next_chunk(&copy->client);
        error = chunk ? send_chunk(copy, chunk, &last) : confirm_chunk(copy);
    }
    if (error)
        return error;
    progress_show(&copy->progress, "syncing");
    return client_flush(&copy->client, copy->requested);
}

static int report(const struct copy *copy, int error, const char *verb)
{
    progress_end(&copy->progress, error ? NULL : verb);
    return error ? cli_error("%s", pindown_last_error()) : CLI_OK;
}

int write_command(const struct options *options)
{
    struct copy copy = {.options = options,
                        .name = options->file ? options->file : "standard input"};
    int status = find_server(&copy);
    if (status != CLI_OK)
        return status;
    copy.fd = options->file ? open(options->file, O_RDONLY | O_NOCTTY | O_CLOEXEC) : STDIN_FILENO;
    if (copy.fd < 0)
        return cli_error("%s: %s", copy.name, strerror(errno));
    status = report(&copy, send_all(&copy), "written durably");
    if (status != CLI_OK && copy.requested)
        cli_note("up to %" PRIu64 " bytes from offset %" PRIu64
                 " may have changed, and none is known to be durable",
                 copy.requested, options->offset);
    client_close(&copy.client);
    return status;
}

static int request_chunk(struct copy *copy, uint64_t total)
{
    const uint64_t offset = copy->options->offset + copy->requested;
    const size_t len = chunk_of(total - copy->requested);
    copy->requested += len;
    return client_start(&copy->client, WIRE_READ, offset, len);
}

static int deliver_chunk(struct copy *copy)
{
    struct client_request finished;
    int error = client_finish(&copy->client, &finished);
    if (error)
        return error;
    error = files_write(copy->fd, finished.chunk, finished.len);
    progress_add(&copy->progress, finished.len);
    return error ? local_failure(copy, error) : 0;
}

static int fetch_all(struct copy *copy)
{
    const struct options *const options = copy->options;
    const uint64_t most = options->has_length ? options->length : UINT64_MAX;
    int error = client_open(options, &copy->address, false, most, &copy->client);
    if (!error)
        error = check_range(copy, options->length);
    if (error)
        return error;
    const uint64_t total =
        options->has_length ? options->length : copy->client.size - options->offset;
    error = files_reserve_output(copy->fd, total);
    if (error)
        return local_failure(copy, error);
    progress_start(&copy->progress, !options->quiet && !isatty(copy->fd), total);
    while (!error && (copy->requested < total || copy->client.unfinished)) {
        const bool may_ask = copy->requested < total && client_next_chunk(&copy->client);
        error = may_ask ? request_chunk(copy, total) : deliver_chunk(copy);
    }
    return error;
}

int read_command(const struct options *options)
{
    struct copy copy = {.options = options,
                        .name = options->file ? options->file : "standard output"};
    int status = find_server(&copy);
    if (status != CLI_OK)
        return status;
    copy.fd = options->file ? files_open_output(options->file) : STDOUT_FILENO;
    if (copy.fd < 0)
        return cli_error("cannot write %s: %s", copy.name, strerror(-copy.fd));
    int error = fetch_all(&copy);
    const int closed = options->file ? files_close_output(copy.fd, !error) : 0;
    if (!error && closed)
        error = local_failure(&copy, closed);
    status = report(&copy, error, "read");
    client_close(&copy.client);
    return status;
}
