/* SPDX-License-Identifier: MIT */
/* The messages between the commands. docs/serve.md gives the layout. */
#ifndef SERVE_WIRE_H
#define SERVE_WIRE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    WIRE_VERSION = 1,
    WIRE_HEADER = 40,
    WIRE_MAX_BODY = 256,
    WIRE_TOKEN = 32,
    WIRE_MAX = WIRE_HEADER + WIRE_MAX_BODY + WIRE_TOKEN,
    WIRE_NONCE = 32,
    WIRE_DESCRIPTOR = 48,
    WIRE_CHUNK = 512 << 10, /* the most that one request moves */
    WIRE_WINDOW = 64,       /* the most requests of one client that are served at a time */
};

enum wire_kind {
    WIRE_HELLO = 1, /* body: the client's nonce */
    WIRE_OPEN,      /* body: the descriptor of the client's staging region */
    WIRE_READ,
    WIRE_WRITE,
    WIRE_FLUSH,     /* length: all that this session has written */
    WIRE_CHALLENGE, /* body: the server's nonce */
    WIRE_DONE,      /* length: the size of the file, in the reply to an open */
    WIRE_FAILED,    /* body: why. The session goes on */
    WIRE_REFUSED,   /* body: why. The session is over, and this carries no token */
    WIRE_KINDS,
};

enum {
    WIRE_FOR_WRITING = 1, /* of an open */
    WIRE_HAS_SECRET = 1,  /* of a challenge */
};

struct wire_message {
    enum wire_kind kind;
    uint8_t flags;
    uint64_t sequence;       /* counts a session's requests from 0; a reply repeats it */
    uint64_t offset, length; /* in the file */
    uint64_t staging;        /* the offset in the client's region */
    size_t body_len;
    unsigned char body[WIRE_MAX_BODY + 1]; /* a decoded one ends with a NUL */
};

struct wire_key {
    unsigned char bytes[32];
};

struct wire_key wire_session_key(const struct wire_key *secret,
                                 const unsigned char client_nonce[WIRE_NONCE],
                                 const unsigned char server_nonce[WIRE_NONCE]);

/* Makes text the body, cut to fit. */
void wire_set_text(struct wire_message *message, const char *text);

/* Returns the length. The key is used only by kinds that carry a token. */
size_t wire_encode(const struct wire_message *message, const struct wire_key *key,
                   unsigned char bytes[WIRE_MAX]);

/* Checks everything but the token. Returns NULL, or what is wrong. */
const char *wire_decode(const unsigned char *bytes, size_t len, struct wire_message *message);

/* Whether a message that wire_decode() accepted carries a token made with this key. */
bool wire_authentic(const unsigned char *bytes, size_t len, const struct wire_key *key);

#endif
