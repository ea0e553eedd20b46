/* SPDX-License-Identifier: MIT */
#include "address.h"

#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { MAX_HOST = 253, MAX_TEXT = 300 };

#define DIGITS "0123456789"
#define NAME_CHARACTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-._"

struct parts {
    char host[MAX_HOST + 1];
    const char *port;
    int family; /* what the syntax of the address demands, or AF_UNSPEC */
};

socklen_t pd_address_size(const union pd_address *address)
{
    return address->any.sa_family == AF_INET ? sizeof address->v4 : sizeof address->v6;
}

unsigned pd_address_port(const union pd_address *address)
{
    return ntohs(address->any.sa_family == AF_INET ? address->v4.sin_port : address->v6.sin6_port);
}

void pd_address_set_port(union pd_address *address, unsigned port)
{
    *(address->any.sa_family == AF_INET ? &address->v4.sin_port : &address->v6.sin6_port) =
        htons((uint16_t)port);
}

bool pd_address_equal(const union pd_address *a, const union pd_address *b)
{
    return memcmp(&a->v6, &b->v6, pd_address_size(a)) == 0;
}

bool pd_address_is_loopback(const union pd_address *address)
{
    if (address->any.sa_family == AF_INET)
        return ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

bool pd_address_is_wildcard(const union pd_address *address)
{
    if (address->any.sa_family == AF_INET)
        return address->v4.sin_addr.s_addr == htonl(INADDR_ANY);
    return IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr);
}

/* Each of the next functions gives the fault in words, or NULL. */
static const char *split(const char *text, struct parts *parts)
{
    static const char scheme[] = "fi_sockaddr_in://";
    if (strncasecmp(text, scheme, sizeof scheme - 1) == 0) {
        text += sizeof scheme - 1;
        parts->family = AF_INET;
    }
    if (strstr(text, "://"))
        return "the only prefix is fi_sockaddr_in://";
    const char *end = strchr(text, ':');
    const char *colon = end;
    if (*text == '[' && parts->family == AF_UNSPEC) {
        parts->family = AF_INET6;
        end = strchr(++text, ']');
        if (!end)
            return "the closing bracket is missing";
        colon = end[1] == ':' ? end + 1 : NULL;
    } else if (colon && strchr(colon + 1, ':')) {
        return "it has more than one colon; an IPv6 address goes in brackets, as in [::1]:7000";
    }
    if (!colon || !colon[1])
        return "the port is missing; write host:port";
    if (end == text)
        return "the host is missing; write host:port";
    if (end - text > MAX_HOST)
        return "the host name is longer than 253 characters";
    memcpy(parts->host, text, (size_t)(end - text));
    parts->port = colon + 1;
    return NULL;
}

static const char *read_port(const char *text, unsigned *port)
{
    if (text[strspn(text, DIGITS)])
        return "the port is not a number";
    for (*port = 0; *text; text++) {
        *port = *port * 10 + (unsigned)(*text - '0');
        if (*port > UINT16_MAX)
            return "the port is above 65535";
    }
    return NULL;
}

/* A mapped IPv4 address becomes a plain one, so that each host has one spelling. */
static void set_v6(const struct in6_addr *host, union pd_address *address)
{
    if (IN6_IS_ADDR_V4MAPPED(host)) {
        address->v4.sin_family = AF_INET;
        memcpy(&address->v4.sin_addr, &host->s6_addr[12], sizeof address->v4.sin_addr);
    } else {
        address->v6.sin6_family = AF_INET6;
        address->v6.sin6_addr = *host;
    }
}

/* Leaves the family unset for a name. */
static const char *read_host(const struct parts *parts, union pd_address *address)
{
    const char *const host = parts->host;
    if (parts->family == AF_INET6) {
        struct in6_addr v6;
        if (strchr(host, '%'))
            return "an IPv6 address with a zone is not supported";
        if (inet_pton(AF_INET6, host, &v6) != 1)
            return "what is in the brackets is not an IPv6 address";
        set_v6(&v6, address);
        return NULL;
    }
    if (inet_pton(AF_INET, host, &address->v4.sin_addr) == 1) {
        address->v4.sin_family = AF_INET;
        return NULL;
    }
    /* The resolver would take 10.1, 010.0.0.1 and 0x7f000001, and surprise whoever typed them. */
    struct in_addr loose;
    if (host[strspn(host, NAME_CHARACTERS)])
        return "the host has a character that no host name has";
    if (parts->family == AF_INET || !host[strspn(host, DIGITS ".")] || inet_aton(host, &loose))
        return "the host is not four numbers from 0 to 255";
    return NULL;
}

/* IPv4 comes first, so that both ends of "localhost" agree whatever their resolvers prefer. */
static int resolve(const char *host, union pd_address *address)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    struct addrinfo *list;
    const int result = getaddrinfo(host, NULL, &hints, &list);
    if (result)
        return pindown_fail(-ENXIO, "cannot resolve \"%s\": %s", host, gai_strerror(result));
    const struct addrinfo *best = list;
    while (best->ai_family != AF_INET && best->ai_next)
        best = best->ai_next;
    if (best->ai_family == AF_INET)
        memcpy(&address->v4, best->ai_addr, sizeof address->v4);
    else
        set_v6(&((const struct sockaddr_in6 *)list->ai_addr)->sin6_addr, address);
    freeaddrinfo(list);
    return 0;
}

int pd_address_read(const char *text, bool look_up, union pd_address *address)
{
    if (!text || !*text)
        return pindown_fail(-EINVAL, "the address is empty; write host:port");
    if (strnlen(text, MAX_TEXT + 1) > MAX_TEXT)
        return pindown_fail(-EINVAL, "the address is longer than %d characters", MAX_TEXT);
    struct parts parts = {.family = AF_UNSPEC};
    union pd_address found = {0};
    unsigned port = 0;
    const char *fault = split(text, &parts);
    if (!fault)
        fault = read_port(parts.port, &port);
    if (!fault)
        fault = read_host(&parts, &found);
    if (!fault && !found.any.sa_family && !look_up)
        fault = "the host is not numeric";
    if (fault)
        return pindown_fail(-EINVAL, "bad address \"%s\": %s", text, fault);
    const int error = found.any.sa_family ? 0 : resolve(parts.host, &found);
    if (error)
        return error;
    pd_address_set_port(&found, port);
    *address = found;
    return 0;
}

void pd_address_describe(const union pd_address *address, struct pindown_address *out)
{
    const bool v4 = address->any.sa_family == AF_INET;
    char host[INET6_ADDRSTRLEN] = "";
    inet_ntop(address->any.sa_family,
              v4 ? (const void *)&address->v4.sin_addr : &address->v6.sin6_addr, host, sizeof host);
    *out = (struct pindown_address){.port = pd_address_port(address),
                                    .loopback = pd_address_is_loopback(address)};
    snprintf(out->text, sizeof out->text, v4 ? "%s:%u" : "[%s]:%u", host, out->port);
}

/* Connecting a datagram socket picks the route, and sends nothing. */
int pd_address_toward(const union pd_address *to, union pd_address *from)
{
    union pd_address found = {0};
    socklen_t size = sizeof found;
    const int fd = socket(to->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    const bool routed = fd >= 0 && connect(fd, &to->any, pd_address_size(to)) == 0 &&
                        getsockname(fd, &found.any, &size) == 0;
    const int cause = errno;
    if (fd >= 0)
        close(fd);
    if (!routed) {
        struct pindown_address name;
        pd_address_describe(to, &name);
        return pindown_fail(-ENETUNREACH, "no route to %s: %s", name.text, strerror(cause));
    }
    pd_address_set_port(&found, 0);
    *from = found;
    return 0;
}

static bool listens_at(int fd, const union pd_address *address)
{
    union pd_address bound = {0};
    int listens = 0;
    return getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens}) == 0 &&
           listens && getsockname(fd, &bound.any, &(socklen_t){sizeof bound}) == 0 &&
           pd_address_equal(address, &bound);
}

int pd_address_find_listener(const union pd_address *address)
{
    DIR *const folder = opendir("/proc/self/fd");
    if (!folder)
        return -1;
    int found = -1;
    for (const struct dirent *entry; found < 0 && (entry = readdir(folder));) {
        const int fd = (int)strtol(entry->d_name, NULL, 10);
        if (listens_at(fd, address))
            found = fd;
    }
    closedir(folder);
    return found;
}

int pindown_address_parse(const char *text, struct pindown_address *address)
{
    if (!address)
        return pindown_fail(-EINVAL, "the output is NULL");
    union pd_address found = {0};
    const int error = pd_address_read(text, true, &found);
    if (!error)
        pd_address_describe(&found, address);
    return error;
}
