/* SPDX-License-Identifier: MIT */
/*
 * Tests the server's wire format and its secret file. The samples in wire-v1 never change: a new
 * format gets a new version, and a new folder.
 */
#include "files.h"
#include "secret.h"
#include "support/harness.h"

#include <pindown/pindown.h>

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define SECRET "a secret for the stored sample"

static const char *const names[] = {"hello", "challenge", "open",   "done",    "write",
                                    "read",  "flush",     "failed", "refused", NULL};
static const struct wire_message messages[] = {
    {WIRE_HELLO, .body_len = WIRE_NONCE},
    {WIRE_CHALLENGE, WIRE_HAS_SECRET, .body_len = WIRE_NONCE},
    {WIRE_OPEN, WIRE_FOR_WRITING, 1, .body_len = WIRE_DESCRIPTOR},
    {WIRE_DONE, 0, 1, .length = UINT64_C(5) << 30},
    {WIRE_WRITE, 0, 2, 0x0102030405, 512 << 10, .staging = 1 << 20},
    {WIRE_READ, 0, 3, 7, 1, .staging = 512 << 10},
    {WIRE_FLUSH, 0, 4, .length = 512 << 10},
    {WIRE_FAILED, 0, 4, .body_len = 11, .body = "cannot sync"},
    {WIRE_REFUSED, 0, 5, .body_len = 24, .body = "an invalid session token"},
};

/* The bodies of the first three count up from 0, 32 and 64. */
static struct wire_message sample_message(int index)
{
    struct wire_message message = messages[index];
    for (size_t i = 0; index < 3 && i < message.body_len; i++)
        message.body[i] = (unsigned char)(32 * (size_t)index + i);
    return message;
}

static size_t sample_bytes(int index, unsigned char bytes[WIRE_MAX])
{
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", SAMPLES, names[index]);
    const ssize_t len = files_read(open(path, O_RDONLY), bytes, WIRE_MAX);
    CHECK_OP(len, >, 0);
    return (size_t)len;
}

static int load_secret(const char *text, size_t len, mode_t mode, struct secret *secret)
{
    const int fd = memfd_create("secret", 0);
    CHECK(files_write(fd, text, len) == 0 && fchmod(fd, mode) == 0);
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return secret_load(path, secret);
}

static struct wire_key key_from(const char *text)
{
    struct secret secret;
    CHECK_OK(load_secret(text, strlen(text), 0600, &secret));
    return wire_session_key(&secret.key, sample_message(0).body, sample_message(1).body);
}

static bool has_token(enum wire_kind kind)
{
    return kind != WIRE_HELLO && kind != WIRE_CHALLENGE && kind != WIRE_REFUSED;
}

TEST_EACH(stored_sample_is_written_and_read, names)
{
    const struct wire_key key = key_from(SECRET), other = key_from(SECRET "!");
    const struct wire_message expected = sample_message(variant);
    unsigned char stored[WIRE_MAX], encoded[WIRE_MAX];
    const size_t len = sample_bytes(variant, stored);
    CHECK_EQ(wire_encode(&expected, &key, encoded), len);
    CHECK(memcmp(encoded, stored, len) == 0);

    struct wire_message got;
    CHECK(wire_decode(stored, len, &got) == NULL);
    CHECK(got.kind == expected.kind && got.flags == expected.flags);
    CHECK(got.sequence == expected.sequence && got.staging == expected.staging);
    CHECK(got.offset == expected.offset && got.length == expected.length);
    CHECK(got.body_len == expected.body_len && !memcmp(got.body, expected.body, sizeof got.body));
    CHECK_EQ(wire_authentic(stored, len, &key), has_token(expected.kind));
    CHECK(!wire_authentic(stored, len, &other));
}

static bool accepted(const unsigned char *bytes, size_t len, const struct wire_key *key)
{
    struct wire_message message;
    return !wire_decode(bytes, len, &message) && wire_authentic(bytes, len, key);
}

TEST(no_changed_bit_or_length_is_accepted)
{
    const struct wire_key key = key_from(SECRET);
    for (int index = 0; names[index]; index++) {
        unsigned char bytes[WIRE_MAX] = {0};
        const size_t len = sample_bytes(index, bytes);
        for (size_t other = 0; other <= WIRE_MAX; other++)
            CHECK_EQ(accepted(bytes, other, &key), other == len && has_token(messages[index].kind));
        for (size_t bit = 0; bit < 8 * len; bit++) {
            bytes[bit / 8] ^= 1U << bit % 8;
            CHECK(!accepted(bytes, len, &key));
            bytes[bit / 8] ^= 1U << bit % 8;
        }
    }
}

TEST(secret_survives_editors)
{
    static const char *const saved[] = {SECRET "\n", SECRET "\r\n", "\xef\xbb\xbf" SECRET "\r\n",
                                        "\n  " SECRET " \n\n"};
    const struct wire_key expected = key_from(SECRET);
    for (size_t i = 0; i < sizeof saved / sizeof *saved; i++) {
        const struct wire_key key = key_from(saved[i]);
        CHECK(memcmp(&key, &expected, sizeof key) == 0);
    }
}

TEST(weak_secret_is_refused)
{
    static char text[SECRET_MAX + 1];
    memset(text, 'x', sizeof text);
    struct secret secret;
    CHECK_EQ(load_secret(text, SECRET_MIN - 1, 0600, &secret), -EINVAL);
    CHECK_EQ(load_secret("x                   \n", 21, 0600, &secret), -EINVAL);
    CHECK_EQ(load_secret(text, SECRET_MAX + 1, 0600, &secret), -EFBIG);
    CHECK_EQ(load_secret(text, SECRET_MIN, 0644, &secret), -EPERM);
    CHECK(strstr(pindown_last_error(), "chmod 600"));
    CHECK_OK(load_secret(text, SECRET_MIN, 0640, &secret));
    CHECK_OK(load_secret(text, SECRET_MAX, 0600, &secret));
}
