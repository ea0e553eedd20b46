/* SPDX-License-Identifier: MIT */
/* Reads a secret file, and hashes its contents into a key. */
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

/*
 * A byte-order mark and surrounding white space are left out, since an editor may add them on only
 * one of the machines.
 */
static int hash_trimmed(const unsigned char *text, size_t len, struct wire_key *key)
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
    crypto_hash_sha256(key->bytes, text + start, len - start);
    return 0;
}

static int read_key(int fd, struct wire_key *key)
{
    struct stat info;
    if (fstat(fd, &info) == 0 && S_ISREG(info.st_mode) && (info.st_mode & (S_IROTH | S_IWOTH)))
        return pindown_fail(-EPERM, "open to every user of this machine; run 'chmod 600' on it");
    unsigned char text[SECRET_MAX + 1];
    const ssize_t len = files_read(fd, text, sizeof text);
    const int error = len < 0 ? pindown_fail((int)len, "%s", strerror((int)-len))
                              : hash_trimmed(text, (size_t)len, key);
    sodium_memzero(text, sizeof text);
    return error;
}

int secret_load(const char *path, struct secret *secret)
{
    *secret = (struct secret){.given = path != NULL};
    if (!path)
        return 0;
    const int fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    const int error = fd < 0 ? -errno : read_key(fd, &secret->key);
    if (fd < 0)
        pindown_fail(error, "%s", strerror(-error));
    else
        close(fd);
    return error ? pindown_fail(error, "secret file %s: %s", path, pindown_last_error()) : 0;
}
