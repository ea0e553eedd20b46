/* SPDX-License-Identifier: MIT */
/* Reads a secret file, and hashes its contents into keys. */
#include "secret.h"

#include "files.h"

#include <pindown/pindown.h>

#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char advice[] = "make one with '(umask 077; head -c 32 /dev/urandom | base64 >FILE)'";

static bool is_blank(unsigned char byte)
{
    return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

static void hash_with_ending(const unsigned char *text, size_t len, const char *ending,
                             struct wire_key *key)
{
    crypto_hash_sha256_state state;
    crypto_hash_sha256_init(&state);
    for (size_t i = 0; i < len; i++) {
        if (text[i] != '\r' && text[i] != '\n')
            crypto_hash_sha256_update(&state, text + i, 1);
        else if (text[i] == '\r' || i == 0 || text[i - 1] != '\r')
            crypto_hash_sha256_update(&state, (const unsigned char *)ending, strlen(ending));
    }
    crypto_hash_sha256_final(&state, key->bytes);
}

static void hash_all_forms(const unsigned char *text, size_t len, struct secret *secret)
{
    static const char *const endings[SECRET_ENDINGS] = {"\n", "\r\n", "\r"};
    crypto_hash_sha256(secret->key.bytes, text, len);
    for (size_t i = 0; i < SECRET_ENDINGS; i++)
        hash_with_ending(text, len, endings[i], &secret->converted[i]);
    secret->several_lines = memchr(text, '\n', len) || memchr(text, '\r', len);
    secret->utf16 =
        (memcmp(text, "\xff\xfe", 2) == 0 && !text[3]) || memcmp(text, "\xfe\xff", 3) == 0;
}

/*
 * A byte-order mark and surrounding white space are left out, since an editor may add them on only
 * one of the machines.
 */
static int hash_trimmed(const unsigned char *text, size_t len, struct secret *secret)
{
    if (len > SECRET_MAX)
        return pindown_fail(-EFBIG, "longer than %d bytes; %s", SECRET_MAX, advice);
    size_t start = len >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    while (start < len && is_blank(text[start]))
        start++;
    while (len > start && is_blank(text[len - 1]))
        len--;
    if (len - start < SECRET_MIN)
        return pindown_fail(-EINVAL, "shorter than %d bytes, so it could be guessed; %s",
                            SECRET_MIN, advice);
    hash_all_forms(text + start, len - start, secret);
    return 0;
}

static int read_keys(int fd, struct secret *secret)
{
    struct stat info;
    if (fstat(fd, &info) == 0 && S_ISREG(info.st_mode) && (info.st_mode & (S_IROTH | S_IWOTH)))
        return pindown_fail(-EPERM, "open to every user of this machine; run 'chmod 600' on it");
    unsigned char text[SECRET_MAX + 1];
    const ssize_t len = files_read(fd, text, sizeof text);
    const int error = len < 0 ? pindown_fail((int)len, "%s", strerror((int)-len))
                              : hash_trimmed(text, (size_t)len, secret);
    sodium_memzero(text, sizeof text);
    return error;
}

int secret_load(const char *path, struct secret *secret)
{
    *secret = (struct secret){.given = path != NULL};
    if (!path)
        return 0;
    const int fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    const int error = fd < 0 ? -errno : read_keys(fd, secret);
    if (fd < 0)
        pindown_fail(error, "%s", strerror(-error));
    else
        close(fd);
    return error ? pindown_fail(error, "secret file %s: %s", path, pindown_last_error()) : 0;
}

struct wire_key secret_find_key(const struct secret *secret, const struct secret_nonces *nonces,
                                const unsigned char *message, size_t len)
{
    struct wire_key key = wire_session_key(&secret->key, nonces->client, nonces->server);
    for (size_t i = 0; i < SECRET_ENDINGS && !wire_authentic(message, len, &key); i++)
        key = wire_session_key(&secret->converted[i], nonces->client, nonces->server);
    return key;
}

int secret_explain(const struct secret *secret, int error)
{
    if (error != -EACCES || !strstr(pindown_last_error(), SECRET_MISMATCH))
        return error;
    if (secret->utf16)
        return pindown_fail(error, "%s; this copy is saved as UTF-16", pindown_last_error());
    if (secret->several_lines)
        return pindown_fail(
            error, "%s; compare the spaces and line endings (CRLF or LF) between its lines",
            pindown_last_error());
    return error;
}
