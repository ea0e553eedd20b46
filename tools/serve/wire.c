/* SPDX-License-Identifier: MIT */
/* Encodes, decodes and authenticates messages. */
#include "wire.h"

#include <endian.h>
#include <sodium.h>
#include <string.h>

/* Numbers are big-endian. The magic and the version keep their places in every version. */
struct header {
    char magic[4];
    uint16_t version;
    uint8_t kind, flags;
    uint64_t sequence, offset, length, staging;
};
_Static_assert(sizeof(struct header) == WIRE_HEADER, "the header has padding");
_Static_assert(crypto_auth_hmacsha256_BYTES == WIRE_TOKEN, "a token is an HMAC");

static const char magic[4] = {'P', 'D', 'S', 'V'};

/* What a kind may carry. Every other field must be zero, so a message has one encoding. */
static const struct shape {
    size_t min_body, max_body;
    uint8_t flags;
    bool moves, has_length, has_token;
} shapes[WIRE_KINDS] = {
    [WIRE_HELLO] = {WIRE_NONCE, WIRE_NONCE, .flags = 0},
    [WIRE_OPEN] = {WIRE_DESCRIPTOR, WIRE_DESCRIPTOR, WIRE_FOR_WRITING, .has_token = true},
    [WIRE_READ] = {.moves = true, .has_length = true, .has_token = true},
    [WIRE_WRITE] = {.moves = true, .has_length = true, .has_token = true},
    [WIRE_FLUSH] = {.has_length = true, .has_token = true},
    [WIRE_CHALLENGE] = {WIRE_NONCE, WIRE_NONCE, .flags = WIRE_HAS_SECRET},
    [WIRE_DONE] = {.has_length = true, .has_token = true},
    [WIRE_FAILED] = {1, WIRE_MAX_BODY, .has_token = true},
    [WIRE_REFUSED] = {1, WIRE_MAX_BODY, .flags = 0},
};

struct wire_key wire_session_key(const struct wire_key *secret,
                                 const unsigned char client_nonce[WIRE_NONCE],
                                 const unsigned char server_nonce[WIRE_NONCE])
{
    static const unsigned char label[] = "pindown serve 1";
    crypto_auth_hmacsha256_state state;
    struct wire_key key;
    crypto_auth_hmacsha256_init(&state, secret->bytes, sizeof secret->bytes);
    crypto_auth_hmacsha256_update(&state, label, sizeof label - 1);
    crypto_auth_hmacsha256_update(&state, client_nonce, WIRE_NONCE);
    crypto_auth_hmacsha256_update(&state, server_nonce, WIRE_NONCE);
    crypto_auth_hmacsha256_final(&state, key.bytes);
    return key;
}

void wire_set_text(struct wire_message *message, const char *text)
{
    message->body_len = strnlen(text, WIRE_MAX_BODY);
    memcpy(message->body, text, message->body_len);
}

size_t wire_encode(const struct wire_message *message, const struct wire_key *key,
                   unsigned char bytes[WIRE_MAX])
{
    struct header header = {
        .version = htobe16(WIRE_VERSION),
        .kind = (uint8_t)message->kind,
        .flags = message->flags,
        .sequence = htobe64(message->sequence),
        .offset = htobe64(message->offset),
        .length = htobe64(message->length),
        .staging = htobe64(message->staging),
    };
    memcpy(header.magic, magic, sizeof magic);
    memcpy(bytes, &header, sizeof header);
    memcpy(bytes + sizeof header, message->body, message->body_len);
    const size_t len = sizeof header + message->body_len;
    if (!shapes[message->kind].has_token)
        return len;
    crypto_auth_hmacsha256(bytes + len, bytes, len, key->bytes);
    return len + WIRE_TOKEN;
}

static const char *check_fields(const struct wire_message *message, const struct shape *shape)
{
    if (message->flags & ~shape->flags)
        return "unknown flags";
    if ((!shape->moves && (message->offset || message->staging)) ||
        (!shape->has_length && message->length))
        return "a field that must be zero is not";
    if (!shape->moves)
        return NULL;
    if (message->length == 0 || message->length > WIRE_CHUNK)
        return "a transfer of no bytes, or of more than 512 KiB";
    const uint64_t last_start = INT64_MAX - message->length;
    return message->offset > last_start || message->staging > last_start ? "a range that wraps"
                                                                         : NULL;
}

const char *wire_decode(const unsigned char *bytes, size_t len, struct wire_message *message)
{
    struct header header = {0};
    memcpy(&header, bytes, len < sizeof header ? len : sizeof header);
    if (len < offsetof(struct header, kind) || memcmp(header.magic, magic, sizeof magic) != 0)
        return "not a message of pindown serve";
    if (be16toh(header.version) != WIRE_VERSION)
        return "a protocol version other than 1; use the same release on both sides";
    if (len < sizeof header)
        return "a message that is cut short";
    if (header.kind < WIRE_HELLO || header.kind >= WIRE_KINDS)
        return "an unknown kind of message";
    const struct shape *const shape = &shapes[header.kind];
    const size_t frame = sizeof header + (shape->has_token ? WIRE_TOKEN : 0);
    if (len < frame + shape->min_body || len > frame + shape->max_body)
        return "the wrong length for its kind of message";
    *message = (struct wire_message){
        .kind = header.kind,
        .flags = header.flags,
        .sequence = be64toh(header.sequence),
        .offset = be64toh(header.offset),
        .length = be64toh(header.length),
        .staging = be64toh(header.staging),
        .body_len = len - frame,
    };
    memcpy(message->body, bytes + sizeof header, message->body_len);
    return check_fields(message, shape);
}

bool wire_authentic(const unsigned char *bytes, size_t len, const struct wire_key *key)
{
    if (!shapes[bytes[offsetof(struct header, kind)]].has_token)
        return false;
    const size_t covered = len - WIRE_TOKEN;
    return crypto_auth_hmacsha256_verify(bytes + covered, bytes, covered, key->bytes) == 0;
}
