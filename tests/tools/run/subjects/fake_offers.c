/* SPDX-License-Identifier: MIT */
/* fake-offers LIBRARY SCENE: sends a region's key and address over a socket, in many layouts. */
#include "subject.h"

#include <dlfcn.h>
#include <endian.h>
#include <infiniband/verbs.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#undef ibv_reg_mr

#define VERB(name) ((__typeof__(&(name)))dlsym(library, #name))

static void *library;
static struct ibv_pd *pd;
static char *buffer;
static int sockets[2];

/* Its first bytes stand for a header, which leaves the fields unaligned. */
static struct {
    char bytes[1024];
    size_t size;
} message = {.size = 3};

static void append(const void *field, size_t size)
{
    memcpy(message.bytes + message.size, field, size);
    message.size += size;
}

static void append_64(uint64_t value)
{
    append(&value, sizeof value);
}

static void append_32(uint32_t value)
{
    append(&value, sizeof value);
}

static void send_message(void)
{
    REQUIRE(AT("use", send(sockets[0], message.bytes, message.size, 0)) > 0);
}

static struct ibv_mr *register_buffer(int access)
{
    struct ibv_mr *const mr =
        AT("registration", VERB(ibv_reg_mr)(pd, buffer, buffer_bytes(), access));
    REQUIRE(mr);
    return mr;
}

/* Only the region's third page is lost, so an offer of the whole is stale just by its length. */
static uint32_t damaged_key(void)
{
    const uint32_t key = register_buffer(IBV_ACCESS_REMOTE_READ)->rkey;
    AT("release", madvise(buffer + 2 * page_bytes(), page_bytes(), MADV_DONTNEED));
    return key;
}

static void append_offer(const char *addr, uint64_t len, uint32_t key)
{
    append_64((uintptr_t)addr);
    append_64(len);
    append_64(key);
}

static void address_length_key(void)
{
    append_offer(buffer, buffer_bytes(), damaged_key());
    send_message();
}

static void address_key_length(void)
{
    append_64((uintptr_t)buffer);
    append_32(damaged_key());
    append_32((uint32_t)buffer_bytes());
    append_32(UINT32_MAX);
    send_message();
}

static void big_endian(void)
{
    append_64(htobe64((uintptr_t)buffer));
    append_32(htobe32(damaged_key()));
    append_32(htobe32((uint32_t)buffer_bytes()));
    send_message();
}

static void key_first_and_no_length(void)
{
    append_32(damaged_key());
    message.size += 200;
    append_64((uintptr_t)buffer + 2 * page_bytes() + 8);
    send_message();
}

static void by_sendto(void)
{
    append_offer(buffer, buffer_bytes(), damaged_key());
    REQUIRE(AT("use", sendto(sockets[0], message.bytes, message.size, 0, NULL, 0)) > 0);
}

static void by_sendmsg(void)
{
    append_offer(buffer, buffer_bytes(), damaged_key());
    struct iovec parts[] = {{"a header", 8}, {message.bytes, message.size}};
    const struct msghdr whole = {.msg_iov = parts, .msg_iovlen = 2};
    REQUIRE(AT("use", sendmsg(sockets[0], &whole, 0)) > 0);
}

static void good_part(void)
{
    const uint32_t key = damaged_key();
    append_offer(buffer, 2 * page_bytes(), key);
    append_offer(buffer + 3 * page_bytes(), page_bytes(), key);
    send_message();
}

static void key_alone(void)
{
    append_offer(map_buffer(NULL), buffer_bytes(), damaged_key());
    send_message();
}

static void address_alone(void)
{
    append_offer(buffer, buffer_bytes(), damaged_key() + 1);
    send_message();
}

/* A cache has registered the buffer anew, and a sequence number happens to equal the old key. */
static void new_key(void)
{
    append_32(damaged_key());
    append_offer(buffer, buffer_bytes(), register_buffer(IBV_ACCESS_REMOTE_READ)->rkey);
    send_message();
}

static void no_remote_right(void)
{
    damaged_key();
    const uint32_t key = register_buffer(IBV_ACCESS_LOCAL_WRITE)->rkey;
    discard(buffer);
    append_offer(buffer, buffer_bytes(), key);
    send_message();
}

static void deregistered(void)
{
    damaged_key();
    struct ibv_mr *const mr = register_buffer(IBV_ACCESS_REMOTE_READ);
    discard(buffer);
    append_offer(buffer, buffer_bytes(), mr->rkey);
    REQUIRE(VERB(ibv_dereg_mr)(mr) == 0);
    send_message();
}

static void bad_pointers(void)
{
    damaged_key();
    void *volatile const nowhere = (void *)8;
    REQUIRE(send(sockets[0], nowhere, 64, 0) == -1 && errno == EFAULT);
    REQUIRE(sendmsg(sockets[0], nowhere, 0) == -1 && errno == EFAULT);
}

int main(int argc, char **argv)
{
    static const struct scene scenes[] = {
        {"address-length-key", address_length_key},
        {"address-key-length", address_key_length},
        {"big-endian", big_endian},
        {"key-first-and-no-length", key_first_and_no_length},
        {"sendto", by_sendto},
        {"sendmsg", by_sendmsg},
        {"good-part", good_part},
        {"key-alone", key_alone},
        {"address-alone", address_alone},
        {"new-key", new_key},
        {"no-remote-right", no_remote_right},
        {"deregistered", deregistered},
        {"bad-pointers", bad_pointers},
        {NULL, NULL},
    };
    REQUIRE(argc == 3 && (library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL)));
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
    pd = VERB(ibv_alloc_pd)(VERB(ibv_open_device)(NULL));
    buffer = map_buffer(NULL);
    subject_play(scenes, argv[2]);
    return 0;
}
