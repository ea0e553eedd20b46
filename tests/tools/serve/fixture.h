/* SPDX-License-Identifier: MIT */
/*
 * Runs the real commands in a scratch folder. The environment can move the tests elsewhere:
 * SERVE_TEST_DIR (a small disk of their own, which they may fill), SERVE_TEST_DAX (a DAX device
 * that they may overwrite), and SERVE_TEST_VERBS (listen on PINDOWN_TEST_ADDR, over verbs).
 */
#ifndef TESTS_SERVE_FIXTURE_H
#define TESTS_SERVE_FIXTURE_H

#include "support/harness.h"
#include "wire.h"

#include <pindown/fabric.h>

#include <sys/types.h>

#define ARGS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define FIXTURE_SECRET "what both sides of the tests know"

/* The served file, "disk", starts with this many bytes of pattern 0: several windows, and a bit. */
enum { DISK_SIZE = 10 * WIRE_CHUNK + 12345 };

struct process {
    int in, out, err;      /* 0: /dev/null for in, and a file for the others */
    void (*prepare)(void); /* runs in the child, or NULL */
    pid_t pid;
    char out_path[32], err_path[32];
    char address[PINDOWN_ADDRESS_SIZE]; /* of a server */
};

/* Enters a new scratch folder that holds "disk" and "secret". */
void fixture_begin(void);
/* NULL unless the tests run over verbs. */
const char *fixture_verbs_address(void);
/* Makes two namespaces and a link, or skips. This process is then on the server's side. */
void fixture_link(void);
/* For a process's prepare. */
void fixture_go_to_client_side(void);

void fixture_spawn(struct process *process, const char *const *args);
bool fixture_running(const struct process *process);
/* The exit status, or 128 plus the signal. */
int fixture_wait(const struct process *process);
/* Waits, and fails unless the status is this and stderr holds the text (is empty, for NULL). */
#define EXPECT(process, status, text) fixture_expect(__FILE__, __LINE__, process, status, text)
void fixture_expect(const char *file, int line, const struct process *process, int status,
                    const char *text);

/* These add the address and the secret. args may be NULL. */
void fixture_serve(struct process *server, const char *file, const char *const *args);
void fixture_client(struct process *client, const char *command, const struct process *server,
                    const char *const *args);
/* This is fixture_client() with default input and output. The result lasts until the next call. */
struct process *fixture_run(const char *command, const struct process *server,
                            const char *const *args);
void fixture_await_listening(struct process *server);
/* Waits until the server has logged the text, and returns its log as fixture_load() does. */
const char *fixture_await_log(const struct process *server, const char *text);
/* Fails unless the server is alive, and then stops cleanly. */
void fixture_stop(const struct process *server);

/* The patterns of different seeds differ at every offset. The result is never freed. */
unsigned char *fixture_pattern(unsigned seed, size_t len);
void fixture_save(const char *path, const void *bytes, size_t len);
/* The whole file with a NUL after it, until the next call. len may be NULL. */
const char *fixture_load(const char *path, size_t *len);
bool fixture_holds(const char *path, const void *bytes, size_t len);
/* Gives a process a pipe as its input, and returns the other end. */
int fixture_pipe_into(struct process *process);
/* Starts a write from a pipe, and returns the pipe once the first chunk has reached "disk". */
int fixture_begin_write(struct process *writer, const struct process *server, const void *data,
                        const char *const *args);
size_t fixture_count_entries(const char *folder);

struct resources {
    long memory_kib, pinned_kib;
    size_t descriptors;
};

struct resources fixture_resources(const struct process *server);
/* Waits until the server uses no more than it did at first, and fails if that does not happen. */
void fixture_await_resources(const struct process *server, struct resources first);

/* A client that speaks the protocol by hand. */
struct peer {
    struct pindown_fabric *fabric;
    uint64_t id, sequence;
    struct wire_key key;
    unsigned char *staging; /* one chunk */
    struct pindown_region *region;
    unsigned char descriptor[WIRE_DESCRIPTOR];
};

/* Each of these calls the one before it. A peer starts zeroed, and may be used again. */
void peer_connect(struct peer *peer, const struct process *server);
void peer_greet(struct peer *peer, const struct process *server);
void peer_open(struct peer *peer, const struct process *server);

size_t peer_encode(struct peer *peer, struct wire_message request, unsigned char bytes[WIRE_MAX]);
void peer_send_bytes(const struct peer *peer, const void *bytes, size_t len);
void peer_send(struct peer *peer, struct wire_message request);
/* Fails unless the next reply is of this kind and, if text is not NULL, holds that. */
#define EXPECT_REPLY(peer, kind, text) peer_expect(__FILE__, __LINE__, peer, kind, text)
struct wire_message peer_expect(const char *file, int line, const struct peer *peer,
                                enum wire_kind kind, const char *text);

#endif
