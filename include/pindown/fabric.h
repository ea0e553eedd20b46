/* SPDX-License-Identifier: MIT */
/*
 * Messages, remote memory and durable remote writes, from and to any buffer. Link with
 * pindown-fabric. The conventions are those of pindown.h.
 *
 * Progress. An endpoint has no thread: it moves data, and answers its peers, only while some thread
 * is inside pindown_fabric_poll() or a blocking call on it.
 *
 * Operations. A call that takes a context starts an operation. If it returns 0, exactly one
 * completion with that context follows, and the buffer belongs to the library until then. If it
 * fails, none follows. -EAGAIN means that there is no room now: poll, then try again. With the
 * context PINDOWN_BLOCK the call waits for room and for the operation to finish, returns its
 * result, and queues no completion.
 *
 * Time limits are in milliseconds; a negative one means no limit. A receive that no message has
 * matched in time completes with -ETIMEDOUT, and nothing else changes. When a message matches, the
 * receive's limit starts again, and is then at least reconnect_ms. Any other operation that runs
 * out of time disconnects its peer, and completes once the provider can no longer touch its buffer.
 * On verbs, if that buffer is also being sent to another peer, the completion waits for that send
 * too.
 *
 * GPU buffers. On verbs the NIC moves them, if it can register them and the buffer is longer than
 * PINDOWN_MAX_INJECT; to cache that, attach an adapter to pindown_fabric_cache(). Where the CPU
 * would have to touch memory that it has no access to, the call or its completion fails with
 * -EFAULT.
 *
 * Restarts. To stop a stalled peer's transfer, or to repair a connection after a NIC refused an
 * access, the endpoint closes all its connections and reconnects. The other peers remain peers, and
 * lose nothing: their transfers in flight are repeated, so a write's bytes may be placed twice.
 *
 * Threads. Any calls may overlap, except that none may overlap the call that closes or frees the
 * object that it uses. An endpoint does not survive fork(): calls in the child return -ECHILD.
 * pthread_cancel() takes effect in pindown_fabric_poll(), and while a connect or a blocking
 * operation sleeps. That then ends as if its time limit had passed, and the endpoint goes on. A
 * message that such a receive had already matched is lost.
 */
#ifndef PINDOWN_FABRIC_H
#define PINDOWN_FABRIC_H

#include <pindown/pindown.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PINDOWN_BLOCK ((void *)-1)
#define PINDOWN_ANY_PEER UINT64_C(0)

enum {
    PINDOWN_MAX_INJECT = 16000, /* payloads up to this size are copied; larger ones only in lists */
    PINDOWN_MAX_TRANSFER = 1 << 30, /* of a message; reads and writes have no limit */
    PINDOWN_MAX_BLOCKS = 1 << 20,
    PINDOWN_DESCRIPTOR_SIZE = 48,
    PINDOWN_ADDRESS_SIZE = 64, /* holds any numeric address, with its NUL */
};

/* Flags of an endpoint. */
enum { PINDOWN_FABRIC_PEER_EVENTS = 1 /* report PINDOWN_PEER_JOINED and PINDOWN_PEER_LEFT */ };

struct pindown_fabric_options {
    size_t size;
    const char *listen;   /* our address; port 0 is any free one */
    const char *toward;   /* without listen: take the local address that reaches this peer */
    const char *provider; /* "tcp" or "verbs"; NULL: verbs if the address has an RDMA NIC */
    const struct pindown_options *cache; /* for the registration cache, or NULL */
    uint32_t max_peers;                  /* default 1,024; at most 65,536 */
    uint32_t peer_timeout_ms; /* a peer that is silent for this long is lost; default 60,000 */
    uint32_t reconnect_ms;    /* or whose connection stays broken this long; default 3,000 */
    uint32_t flags;
};

enum pindown_completion_kind {
    PINDOWN_OP_SEND = 1,
    PINDOWN_OP_RECV,
    PINDOWN_OP_READ,
    PINDOWN_OP_WRITE,
    PINDOWN_OP_FLUSH,
    PINDOWN_OP_COMMIT,
    PINDOWN_PEER_JOINED, /* a peer connected to us; comes before its first message */
    PINDOWN_PEER_LEFT,   /* follows the peer's last completion; error is 0 if it left cleanly */
};

/*
 * The errors of a completion:
 *   -EMSGSIZE    the message was truncated to fit the buffer; len is its full size
 *   -ETIMEDOUT   the time limit passed
 *   -ECONNRESET  the peer left, was lost or was disconnected
 *   -ECANCELED   pindown_fabric_cancel(); or a commit after a failed write or flush
 *   -EACCES      the region was withdrawn, or the target refused the access
 *   -ERANGE      the target's file has shrunk
 *   -EIO         a flush after a write or flush that failed; or an access that a NIC refused
 *   -EFAULT      a commit in a GPU's memory; or a receive into that met a message of at most
 *                PINDOWN_MAX_INJECT bytes, which stays for another receive
 *   other        the error of the target's read, write or sync, or of pindown_get() at either end
 */
struct pindown_completion {
    void *context; /* NULL for a peer event */
    uint64_t peer; /* for a receive, the sender. Never 0, and never used for another peer */
    uint64_t tag;
    size_t len;
    const char *why; /* the error in words, or ""; static */
    int32_t error;
    uint32_t kind; /* enum pindown_completion_kind */
};

struct pindown_address {
    char text[PINDOWN_ADDRESS_SIZE]; /* numeric: a.b.c.d:port or [v6]:port */
    uint32_t port, loopback;
};

struct pindown_fabric_info {
    size_t size;
    struct pindown_address address; /* with the port that was really bound */
    char provider[32];              /* as libfabric names it */
    uint64_t peers, operations;     /* now */
    uint64_t bytes_waiting;         /* held for messages that no receive has matched */
    uint64_t bytes_copied;          /* payload that pindown has copied so far */
    uint64_t rejected;              /* malformed or unexpected packets so far */
    uint64_t restarts;              /* times that all connections were closed and remade */
};

/* Flags of a file region. */
enum {
    PINDOWN_REGION_PERSISTENT = 1,   /* fail unless the region can be flushed for persistence */
    PINDOWN_REGION_NIC_PERSISTS = 2, /* the NIC's writes to this DAX device bypass CPU caches */
};

enum pindown_flush { PINDOWN_FLUSH_VISIBLE = 1, PINDOWN_FLUSH_PERSISTENT };

enum pindown_flush_method {
    PINDOWN_METHOD_NONE, /* the region cannot be flushed that way */
    PINDOWN_METHOD_READ_AFTER_WRITE,
    PINDOWN_METHOD_TARGET_SIDE,
};

struct pindown_remote_info {
    size_t size;
    uint64_t len;
    uint32_t access;              /* PINDOWN_REMOTE_READ, PINDOWN_REMOTE_WRITE */
    uint32_t one_sided;           /* the target's NIC serves it, so the target need not poll */
    uint32_t visible, persistent; /* enum pindown_flush_method, for each kind of flush */
};

/* One of the ranges of a vector read or write. */
struct pindown_block {
    uint64_t offset; /* in the region */
    void *buf;
    size_t len;
};

struct pindown_fabric;
struct pindown_region; /* a range of ours that peers may use */
struct pindown_remote; /* a peer's region */

/**
 * Parse and resolve an address.
 *
 * The forms are host:port, [v6]:port and fi_sockaddr_in://a.b.c.d:port. A name is looked up, which
 * may block.
 *
 * Errors:
 *   -EINVAL  anything else; the message names the fault
 *   -ENXIO   the name does not resolve
 */
PINDOWN_API int pindown_address_parse(const char *text, struct pindown_address *address);

/**
 * Open an endpoint.
 *
 * Every endpoint accepts any peer that can reach it; nothing is authenticated or encrypted. With
 * neither listen nor toward, or with no options, it takes a free port on 127.0.0.1. Both sides must
 * use the same provider, as pindown_fabric_describe() names it; loopback and wildcard addresses get
 * tcp unless options->provider is "verbs". By default a NIC with no shared receive queue gets tcp
 * too. Only for a NIC that offers one does it call pindown_libfabric_disable_cache().
 *
 * Errors:
 *   -EINVAL         a bad option or address
 *   -ENXIO          a name does not resolve
 *   -E2BIG          a field or flag that this version does not know
 *   -EADDRINUSE     the port is taken
 *   -EADDRNOTAVAIL  the address is not one of this machine's
 *   -ENODEV         the provider does not serve this address
 *   -EOPNOTSUPP     options->provider is "verbs", and the NIC has no shared receive queue
 *   other           what libfabric or pindown_open() returned
 */
PINDOWN_API int pindown_fabric_open(const struct pindown_fabric_options *options,
                                    struct pindown_fabric **fabric);

/**
 * Close an endpoint, with its regions and remotes.
 *
 * It waits up to reconnect_ms for the connected peers to confirm the small messages already sent,
 * which they do when they next poll or close. Other operations end with no completion, and no
 * buffer is touched afterwards. NULL is ignored. The endpoint is gone whatever the result.
 *
 * Errors:
 *   -ETIMEDOUT  a peer did not confirm the messages in time, and may not have received them all
 */
PINDOWN_API int pindown_fabric_close(struct pindown_fabric *fabric);

/**
 * Tell an endpoint's address, provider and counters.
 *
 * Set info->size first.
 *
 * Errors:
 *   -EINVAL  NULL, or the size is not set
 */
PINDOWN_API int pindown_fabric_describe(struct pindown_fabric *fabric,
                                        struct pindown_fabric_info *info);

/**
 * Give an endpoint's registration cache.
 *
 * For pindown_stats(), pindown_trim(), pindown_invalidate() and pindown_cuda_attach(), and to
 * register a pool beforehand, as an arena or with PINDOWN_REQUEST_SHARED. The endpoint owns it.
 */
PINDOWN_API struct pindown_cache *pindown_fabric_cache(struct pindown_fabric *fabric);

/**
 * Connect to another endpoint, and wait until it has answered.
 *
 * It keeps trying until the time limit, so the other side may start later.
 *
 * Errors:
 *   -EINVAL, -ENXIO  as for pindown_address_parse()
 *   -ENETUNREACH     our own address cannot reach it: open the endpoint with the toward option
 *   -ETIMEDOUT       nothing answered
 *   -ECONNREFUSED    the other endpoint has no room for another peer
 *   -EMFILE          we have max_peers already
 */
PINDOWN_API int pindown_fabric_connect(struct pindown_fabric *fabric, const char *address,
                                       int timeout_ms, uint64_t *peer);

/**
 * Disconnect a peer.
 *
 * The peer's operations complete with -ECONNRESET, and its messages that no receive has matched are
 * discarded.
 *
 * When a peer leaves by itself, its unmatched messages can still be received until this call;
 * nothing else of a peer needs freeing. If such messages exceed 16 MiB in all, those of the oldest
 * senders are discarded, and a receive gets -ECONNRESET in their place.
 *
 * Errors:
 *   -EINVAL  NULL, or PINDOWN_ANY_PEER
 */
PINDOWN_API int pindown_fabric_disconnect(struct pindown_fabric *fabric, uint64_t peer);

/**
 * Tell the address that a peer gave as its own.
 *
 * Errors:
 *   -ENOTCONN  no such peer now
 */
PINDOWN_API int pindown_fabric_peer_address(struct pindown_fabric *fabric, uint64_t peer,
                                            struct pindown_address *address);

/**
 * Make progress, and collect completions.
 *
 * Returns the number of completions that it wrote, at most max. With a time limit other than 0 it
 * sleeps until there is a completion, and returns 0 if the time passes or pindown_fabric_wake() is
 * called. It also returns 0, once, when a call that gave -EAGAIN may now succeed. With max 0 it
 * only serves peers.
 *
 * Errors:
 *   -EINVAL    NULL
 *   -ENETDOWN  after a restart the endpoint cannot listen again; each call tries anew
 */
PINDOWN_API int pindown_fabric_poll(struct pindown_fabric *fabric, size_t max, int timeout_ms,
                                    struct pindown_completion *completions);

/**
 * Make a pindown_fabric_poll() return.
 *
 * Every poll that is waiting returns. If none is waiting, the next one returns. It may be called
 * from a signal handler.
 */
PINDOWN_API void pindown_fabric_wake(struct pindown_fabric *fabric);

/**
 * Give a file descriptor for the program's own poll loop.
 *
 * Call pindown_fabric_poll() with a time limit of 0 until it returns 0, then wait until the
 * descriptor is readable, and repeat. It also becomes readable when a time limit expires. The
 * endpoint owns the descriptor, and closes it when it is closed itself. After this call, each poll
 * that finds nothing makes a few more system calls.
 *
 * Errors:
 *   -EINVAL  NULL
 */
PINDOWN_API int pindown_fabric_fd(struct pindown_fabric *fabric);

/**
 * Send a message.
 *
 * Messages to one peer are matched in the order sent. A send of up to PINDOWN_MAX_INJECT bytes
 * completes once the message is on its way, and a larger send once a receive has taken the message.
 * So a small message may complete, at both ends, before a large one that was sent earlier.
 *
 * Errors:
 *   -EAGAIN    the peer holds 1 MiB of our unmatched messages, where each counts as 256 bytes plus
 *              its payload if that was copied; or 65,536 operations are outstanding
 *   -ENOTCONN  no such peer now
 *   -EMSGSIZE  more than PINDOWN_MAX_TRANSFER
 *   other      what pindown_get() returned
 */
PINDOWN_API int pindown_fabric_send(struct pindown_fabric *fabric, uint64_t peer, const void *buf,
                                    size_t len, int timeout_ms, void *context);

/**
 * Send a tagged message.
 *
 * Only a tagged receive matches it. Otherwise the same as pindown_fabric_send().
 */
PINDOWN_API int pindown_fabric_send_tagged(struct pindown_fabric *fabric, uint64_t peer,
                                           uint64_t tag, const void *buf, size_t len,
                                           int timeout_ms, void *context);

/**
 * Send a small message, with no completion.
 *
 * The buffer may be reused as soon as the call returns. The errors are those of
 * pindown_fabric_send().
 *
 * Errors:
 *   -EMSGSIZE  more than PINDOWN_MAX_INJECT
 */
PINDOWN_API int pindown_fabric_inject(struct pindown_fabric *fabric, uint64_t peer, const void *buf,
                                      size_t len);

/**
 * Send a small tagged message, with no completion.
 *
 * Otherwise the same as pindown_fabric_inject().
 */
PINDOWN_API int pindown_fabric_inject_tagged(struct pindown_fabric *fabric, uint64_t peer,
                                             uint64_t tag, const void *buf, size_t len);

/**
 * Receive a message from one peer, or from PINDOWN_ANY_PEER.
 *
 * Receives are matched in the order posted. The completion names the sender and the length. To
 * block, use pindown_fabric_recv_wait().
 *
 * Errors:
 *   -EAGAIN    65,536 operations are outstanding
 *   -ENOTCONN  no such peer now, and no message from it is waiting
 *   -EINVAL    the context is PINDOWN_BLOCK
 */
PINDOWN_API int pindown_fabric_recv(struct pindown_fabric *fabric, uint64_t peer, void *buf,
                                    size_t len, int timeout_ms, void *context);

/**
 * Receive a tagged message.
 *
 * A message matches if its tag equals `tag` in all the bits that are clear in `ignore`. Otherwise
 * the same as pindown_fabric_recv().
 */
PINDOWN_API int pindown_fabric_recv_tagged(struct pindown_fabric *fabric, uint64_t peer,
                                           uint64_t tag, uint64_t ignore, void *buf, size_t len,
                                           int timeout_ms, void *context);

/**
 * Wait for a message.
 *
 * The blocking form of pindown_fabric_recv(). Returns the completion's error. completion may be
 * NULL, and is also written for -EMSGSIZE.
 */
PINDOWN_API int pindown_fabric_recv_wait(struct pindown_fabric *fabric, uint64_t peer, void *buf,
                                         size_t len, int timeout_ms,
                                         struct pindown_completion *completion);

/**
 * Wait for a tagged message.
 *
 * The blocking form of pindown_fabric_recv_tagged(); see pindown_fabric_recv_wait().
 */
PINDOWN_API int pindown_fabric_recv_tagged_wait(struct pindown_fabric *fabric, uint64_t peer,
                                                uint64_t tag, uint64_t ignore, void *buf,
                                                size_t len, int timeout_ms,
                                                struct pindown_completion *completion);

/**
 * Cancel the oldest receive with this context that no message has matched.
 *
 * It completes with -ECANCELED.
 *
 * Errors:
 *   -ENOENT  there is no such receive
 */
PINDOWN_API int pindown_fabric_cancel(struct pindown_fabric *fabric, void *context);

/**
 * Let peers read or write a range of memory.
 *
 * access is PINDOWN_REMOTE_READ, PINDOWN_REMOTE_WRITE or both. Any peer that has the descriptor
 * gets exactly those rights on exactly those bytes. The program must have those rights itself, and
 * keep them until the range is withdrawn: it must not unmap or protect the range, or shorten a file
 * that is mapped there. It counts as volatile: for persistence use pindown_region_expose_file().
 *
 * Errors:
 *   -EINVAL      NULL, length 0, a range that wraps, or other access bits
 *   -EFAULT      part of the range is not mapped, cannot be read, or lies past the end of a mapped
 *                file; or it is read-only, and access has PINDOWN_REMOTE_WRITE
 *   -EOPNOTSUPP  the provider's own cache is on (set FI_MR_CACHE_MAX_COUNT=0); or a NIC would write
 *                to a mapped file
 *   other        what pindown_get() returned
 */
PINDOWN_API int pindown_region_expose(struct pindown_fabric *fabric, void *addr, size_t len,
                                      unsigned access, struct pindown_region **region);

/**
 * Let peers read or write part of a regular file or DAX device.
 *
 * len 0 means up to the end of the file. fd is duplicated. A regular file is neither mapped nor
 * registered, so a full disk or a file that shrinks is an error for the peer. The region can be
 * flushed for persistence unless the file lives in volatile memory (tmpfs, ramfs, hugetlbfs, a RAM
 * disk, a DAX device that is not an NVDIMM). Once a sync has failed, every persistent flush of the
 * region fails.
 *
 * The process keeps its fcntl() locks on the file when the region ends, since the duplicate is not
 * closed while the file has a lock. It is reused, or closed when a later file region ends. To close
 * it, pindown locks the whole file for a moment, in which an F_SETLK fails with EAGAIN. If fd is
 * read-only, a read lock that another thread takes in that moment is lost.
 *
 * Errors:
 *   -EINVAL      another kind of file, an empty range, or bad access bits or flags
 *   -ERANGE      the range extends past the end of the file
 *   -EBADF       fd is not open for that access, or is open for appending or O_DIRECT
 *   -EOPNOTSUPP  PINDOWN_REGION_PERSISTENT on volatile memory; PINDOWN_REGION_NIC_PERSISTS on
 *                anything but a DAX device; or as for pindown_region_expose()
 */
PINDOWN_API int pindown_region_expose_file(struct pindown_fabric *fabric, int fd, uint64_t offset,
                                           uint64_t len, unsigned access, unsigned flags,
                                           struct pindown_region **region);

/**
 * Write a region's descriptor, to be sent to peers.
 *
 * It has a fixed byte order, a version and a checksum. Treat it as a secret.
 */
PINDOWN_API void pindown_region_descriptor(const struct pindown_region *region,
                                           unsigned char descriptor[PINDOWN_DESCRIPTOR_SIZE]);

/**
 * Withdraw a region, and free it.
 *
 * Once this returns 0, no peer reads or writes any byte of the range. A peer's transfers that have
 * begun get reconnect_ms to finish, and it is then disconnected. The rest fail with -EACCES, which
 * may cut a read or write of more than 1 MiB short. NULL is ignored.
 *
 * Errors:
 *   other  the provider failed to deregister it; the region remains, and the call may be repeated
 */
PINDOWN_API int pindown_region_withdraw(struct pindown_region *region);

/**
 * Open a peer's region from its descriptor.
 *
 * No packet is sent. Operations on one remote take effect in the order started, except that a read
 * may see a write started after it. Once a write, flush or commit on it has failed, every later
 * flush and commit fails: open a new remote, and repeat every write since the last flush that
 * succeeded. -EAGAIN, and a call refused for its arguments, do not count as failures.
 *
 * Errors:
 *   -EBADMSG          not a descriptor, or a damaged one
 *   -EPROTONOSUPPORT  a version that this library does not know
 *   -ENOTCONN         no such peer now
 */
PINDOWN_API int pindown_remote_open(struct pindown_fabric *fabric, uint64_t peer,
                                    const void *descriptor, size_t len,
                                    struct pindown_remote **remote);

/**
 * Free a remote.
 *
 * Operations already started go on, and complete as usual. NULL is ignored.
 */
PINDOWN_API void pindown_remote_close(struct pindown_remote *remote);

/**
 * Tell a remote's length and rights, and how it would be flushed.
 *
 * Set info->size first.
 *
 * Errors:
 *   -EINVAL  NULL, or the size is not set
 */
PINDOWN_API int pindown_remote_describe(const struct pindown_remote *remote,
                                        struct pindown_remote_info *info);

/**
 * Read from a peer's region.
 *
 * Any length will do. If the read fails, any part of the buffer may have changed.
 *
 * Errors:
 *   -ERANGE    the range extends past the region's end
 *   -EACCES    the region lacks the right
 *   -EAGAIN    1,024 operations on this peer's regions are outstanding, or 65,536 in all
 *   -ENOTCONN  the peer is gone
 *   other      what pindown_get() returned
 */
PINDOWN_API int pindown_remote_read(struct pindown_remote *remote, uint64_t offset, void *buf,
                                    size_t len, int timeout_ms, void *context);

/**
 * Write to a peer's region.
 *
 * On a one-sided region the completion means only that the buffer may be reused, and it takes a
 * flush to know that the bytes have arrived. On any other, success means that they are visible. The
 * errors are those of pindown_remote_read().
 */
PINDOWN_API int pindown_remote_write(struct pindown_remote *remote, uint64_t offset,
                                     const void *buf, size_t len, int timeout_ms, void *context);

/**
 * Read many blocks from a peer's region, with one completion.
 *
 * It has the effect of a pindown_remote_read() for each block, in order, and the completion's len
 * is the sum of theirs. The array may be reused as soon as the call returns. A read's buffers must
 * not overlap. Every block is checked before any is moved. Unless the region is one-sided, blocks
 * of up to 64 KiB are copied, so that they can travel together. The errors are those of
 * pindown_remote_read(), and name the block.
 *
 * Errors:
 *   -EMSGSIZE  more than PINDOWN_MAX_BLOCKS
 */
PINDOWN_API int pindown_remote_readv(struct pindown_remote *remote,
                                     const struct pindown_block *blocks, size_t count,
                                     int timeout_ms, void *context);

/**
 * Write many blocks to a peer's region, with one completion.
 *
 * The buffers are only read. If the write fails, any of the blocks may have arrived. Otherwise the
 * same as pindown_remote_readv().
 */
PINDOWN_API int pindown_remote_writev(struct pindown_remote *remote,
                                      const struct pindown_block *blocks, size_t count,
                                      int timeout_ms, void *context);

/**
 * Make the earlier writes to a range visible at the target, or persistent.
 *
 * The flush may be started without waiting for those writes to complete. It fails if any earlier
 * write on this remote, to any range, failed or may have been lost. The errors are those of
 * pindown_remote_write().
 *
 * Errors:
 *   -EOPNOTSUPP  persistence, and the region is volatile
 */
PINDOWN_API int pindown_remote_flush(struct pindown_remote *remote, uint64_t offset, uint64_t len,
                                     enum pindown_flush kind, int timeout_ms, void *context);

/**
 * Store 8 bytes atomically, once all earlier operations on the remote have succeeded.
 *
 * The commit may be started without waiting for an earlier flush to complete, and has no effect
 * unless that flush succeeds. The target's CPU stores value, little-endian. Follow it with another
 * flush to make it persistent. If it completes with -ECONNRESET or -ETIMEDOUT it may have taken
 * effect all the same, and then so has the flush before it, whatever that reported. The errors are
 * those of pindown_remote_write().
 *
 * Errors:
 *   -EINVAL     the address at the target is not aligned to 8 bytes
 *   -ECANCELED  the latest pindown_remote_flush() on this remote was refused, even with -EAGAIN
 */
PINDOWN_API int pindown_remote_commit(struct pindown_remote *remote, uint64_t offset,
                                      uint64_t value, int timeout_ms, void *context);

#ifdef __cplusplus
}
#endif

#endif
