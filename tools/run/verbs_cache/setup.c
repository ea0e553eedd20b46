/* SPDX-License-Identifier: MIT */
/* Reads PINDOWN_CACHE, and for its remote form switches off the caches of the libraries above. */
#include "setup.h"

#include "interpose.h"
#include "last_thread.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#pragma weak pindown_run_tracer

/* A switch is left alone if the user has set it, or has set the variable "unless". */
static const struct {
    const char *name, *value, *unless;
} switches[] = {
    {"FI_MR_CACHE_MAX_COUNT", "0", "FI_MR_CACHE_MAX_SIZE"},
    {"FI_EFA_MR_CACHE_ENABLE", "0", NULL},
    {"OMPI_MCA_mpi_leave_pinned", "0", "OMPI_MCA_opal_leave_pinned"},
    {"UCX_RCACHE_ENABLE", "n", NULL},
    /* An older UCX has a second cache in its verbs module. */
    {"UCX_IB_REG_METHODS", "direct", "UCX_REG_METHODS"},
};

static struct setup setup;

/* Returns false if it was set already. bash has its own setenv(), which fails before its main(). */
static bool set_by_default(const char *name, const char *value)
{
    static struct interposed in_libc = {.name = "setenv"};
    __typeof__(&setenv) const set = interpose_real_in_libc(&in_libc);
    return !secure_getenv(name) && set(name, value, 0) == 0;
}

/*
 * Each UCX knows only some of the switches, and would warn of the others. One that the program
 * links has read this setting before our constructor runs.
 */
static void quieten_ucx(void)
{
    static struct interposed entry = {.name = "ucs_global_opts_set_value"};
    if (!set_by_default("UCX_WARN_UNUSED_ENV_VARS", "n"))
        return;
    int8_t (*const set_option)(const char *name, const char *value) = interpose_real(&entry);
    if (set_option)
        set_option("WARN_UNUSED_ENV_VARS", "n");
}

static void switch_off_other_caches(void)
{
    for (size_t i = 0; i < sizeof switches / sizeof *switches; i++)
        if (!switches[i].unless || !secure_getenv(switches[i].unless))
            set_by_default(switches[i].name, switches[i].value);
    quieten_ucx();
}

static void read_setup(void)
{
    const char *const form = secure_getenv(CACHE_VARIABLE);
    if (&pindown_run_tracer && pindown_run_tracer.active())
        setup.tracer = &pindown_run_tracer;
    if (!form || !*form || strcmp(form, "local") == 0)
        setup.mode = CACHE_LOCAL;
    else if (strcmp(form, "remote") == 0)
        setup.mode = CACHE_REMOTE;
    else
        setup_warn("nothing is cached: " CACHE_VARIABLE " must be local or remote");
    if (setup.mode == CACHE_REMOTE)
        switch_off_other_caches();
}

const struct setup *setup_get(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_setup);
    return &setup;
}

void setup_warn(const char *format, ...)
{
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (setup.tracer)
        setup.tracer->warned(message);
    else
        fprintf(stderr, CACHE_LIBRARY ": %s\n", message);
}

/* The variables must be set before a library reads them, and before there is a second thread. */
__attribute__((constructor)) static void start_on_load(void)
{
    const int saved = errno;
    if (!setup_get()->tracer)
        last_thread_follow_main();
    errno = saved;
}
