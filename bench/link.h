/* SPDX-License-Identifier: MIT */
/*
 * The parts of bench-link. All of them use the files below, in the current folder, and end the
 * program on any error. The program has namespaces of its own, so their fixed ports are free.
 */
#ifndef BENCH_LINK_H
#define BENCH_LINK_H

#include "netns.h"

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define INPUT_FILE "input"   /* what a write sends */
#define SERVED_FILE "served" /* what the servers have */
#define OUTPUT_FILE "output" /* what a read makes */
#define SECRET_FILE "secret"

enum { MIB = 1 << 20 };

/* The copies that pindown is compared with have one buffer at each end. */
enum { BUFFER_SIZE = 256 << 10 };

/* A log has its length in its first 8 bytes, and records from LOG_START on. */
enum { LOG_START = 4096, RECORD_SIZE = 256 };

/* The servers are always on the server's side. */
struct route {
    const char *host;
    const char *address; /* the host, and a port for pindown */
    enum netns_side client_side;
};

enum direction { WRITE, READ, DIRECTIONS };

/* A way to copy a file and to append to a log. */
struct method {
    const char *name;
    /* These two return a server of SERVED_FILE once it is listening. */
    pid_t (*serve_file)(const struct route *route);
    pid_t (*serve_log)(const struct route *route);
    /* This is the whole of a new process, which is on the client's side. */
    void (*copy)(const struct route *route, enum direction direction);
    /* Appends count records, one at a time, and gives the nanoseconds that each took. */
    void (*append)(const struct route *route, const char *records, size_t count, double *ns);
};

/* link_plain.c: a program with one TCP socket. */
pid_t plain_serve(const struct route *route);
void plain_copy(const struct route *route, enum direction direction);
void plain_append(const struct route *route, const char *records, size_t count, double *ns);
/* Times count empty requests to plain_serve(). */
void plain_ping(const struct route *route, size_t count, double *ns);

/* link_commands.c: pindown serve, write and read; and the same by link_bare.c. */
pid_t commands_serve(const struct route *route);
void commands_copy(const struct route *route, enum direction direction);
pid_t bare_serve(const struct route *route);
void bare_copy(const struct route *route, enum direction direction);

/* link_append.c: a file region of pindown-fabric. */
pid_t region_serve(const struct route *route);
void region_append(const struct route *route, const char *records, size_t count, double *ns);

/* link_files.c */
/* Enters a new folder, which is removed at exit, or skips if there is no room for so many MiB. */
void scratch_enter(size_t mib);
/* These replace a file's content: with random bytes, or with zeros as fallocate does. */
void scratch_fill(const char *path, size_t len);
void scratch_allocate(const char *path, size_t len);
void scratch_load(const char *path, void *bytes, size_t len);
/* Ends the program if the files differ. */
void scratch_compare(const char *path, const char *original);

/* link_process.c */
/* As fork(), but the child is killed when this program ends. */
pid_t process_fork(void);
/* The same for a server. In the parent it returns once the child has printed a line. */
pid_t process_fork_server(void);
/* Waits for a child, which must succeed. */
void process_wait(pid_t child);
void process_kill(pid_t child);

#endif
