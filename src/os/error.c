/* SPDX-License-Identifier: MIT */
#include "os/error.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "../../common/sized.h"
#include "os/memory.h"

/* On the heap: static thread-local storage is scarce for a library that is dlopen()ed. */
static pthread_key_t message_key;
static pthread_once_t key_once = PTHREAD_ONCE_INIT;
static bool have_key;
_Thread_local unsigned pd_error_serial_ PD_FAST_TLS;

static void make_key(void)
{
    have_key = pthread_key_create(&message_key, free) == 0;
}

static char *message_buffer(void)
{
    pthread_once(&key_once, make_key);
    return have_key ? pthread_getspecific(message_key) : NULL;
}

const char *pindown_last_error(void)
{
    if (pd_error_serial_ == 0)
        return "no error";
    const char *const message = message_buffer();
    return message ? message : "out of memory, even for the message";
}

/* Covers C0, DEL and, in UTF-8, C1: a terminal acts on all three. */
void pd_make_printable(char *text)
{
    for (unsigned char *c = (unsigned char *)text; *c; c++) {
        if (c[0] == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0)
            c[0] = c[1] = '?';
        else if (*c < ' ' || *c == 0x7f)
            *c = '?';
    }
}

void pd_append(char *text, size_t size, const char *clause)
{
    const size_t used = strlen(text);
    snprintf(text + used, size - used, "%s%s", used ? "; " : "", clause);
}

int pindown_fail(int error, const char *format, ...)
{
    char text[PD_MESSAGE_SIZE];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    pd_make_printable(text);

    const int saved = errno;
    pd_error_serial_ += pd_error_serial_ == ~0U ? 2 : 1;
    char *message = message_buffer();
    if (!message && have_key) {
        message = malloc(sizeof text);
        if (message && pthread_setspecific(message_key, message) != 0) {
            free(message);
            message = NULL;
        }
    }
    if (message)
        memcpy(message, text, strlen(text) + 1);
    errno = saved;
    return error;
}

void pd_callback_error(int error, unsigned since, char cause[PD_MESSAGE_SIZE])
{
    snprintf(cause, PD_MESSAGE_SIZE, "%s",
             pd_error_serial_ != since ? pindown_last_error() : pd_strerror(error));
}

const char *pd_strerror(long error)
{
    return strerror((int)-error);
}

static int size_of(const char *what, const void *sized, size_t *size)
{
    if (pd_sized_size(sized, size))
        return 0;
    return pindown_fail(-EINVAL, "%s: size is %zu; set it to the struct's sizeof", what, *size);
}

int pindown_read_struct(const char *what, const void *from, size_t to_size, void *to)
{
    size_t size = 0;
    const int error = from ? size_of(what, from, &size) : 0;
    if (error)
        return error;
    for (size_t i = to_size; i < size; i++)
        if (((const char *)from)[i])
            return pindown_fail(-E2BIG, "%s: the field at byte %zu is unknown to pindown %s", what,
                                i, PINDOWN_VERSION);
    memset(to, 0, to_size);
    if (from)
        memcpy(to, from, size < to_size ? size : to_size);
    return 0;
}

int pd_write_struct(const char *what, const void *from, size_t from_size, void *to)
{
    if (!to)
        return pindown_fail(-EINVAL, "%s is NULL", what);
    size_t size;
    return pd_sized_write(from, from_size, to) ? 0 : size_of(what, to, &size);
}

int pd_check_range(const void *addr, size_t len)
{
    if (len == 0)
        return pindown_fail(-EINVAL, "the length is 0");
    if (!addr)
        return pindown_fail(-EINVAL, "the address is NULL");
    const uintptr_t top = UINTPTR_MAX - PD_MAX_PAGE;
    if ((uintptr_t)addr > top || len > top - (uintptr_t)addr)
        return pindown_fail(-EINVAL, "%zu bytes at %p wrap around the address space", len, addr);
    return 0;
}

const char *pindown_version(void)
{
    return PINDOWN_VERSION;
}
