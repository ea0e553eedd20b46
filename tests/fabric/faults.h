/* SPDX-License-Identifier: MIT */
/*
 * Included first in each source of the library for the fault sweep: any call that the library
 * makes and that can fail, to libc, libfabric or the core, asks fault_due() first.
 */
#ifndef TESTS_FABRIC_FAULTS_H
#define TESTS_FABRIC_FAULTS_H

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pindown/libfabric.h>
#include <pindown/pool.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/timerfd.h>
#include <sys/vfs.h>
#include <unistd.h>

/* If true, errno is ENOMEM. */
bool fault_due(const char *call);
void *fault_keep(void *block);
void fault_free(void *block);

#ifdef IN_LIBRARY
#define UNLESS_DUE(failure, call, ...) (fault_due(#call) ? (failure) : (call)(__VA_ARGS__))
#define IN_CORE(call, ...) UNLESS_DUE(pindown_fail(-ENOMEM, "injected"), call, __VA_ARGS__)
#define IN_PROVIDER(call, ...) UNLESS_DUE(-FI_ENOMEM, call, __VA_ARGS__)
#define IN_KERNEL(call, ...) UNLESS_DUE(-1, call, __VA_ARGS__)

#define malloc(...) fault_keep(UNLESS_DUE(NULL, malloc, __VA_ARGS__))
#define calloc(...) fault_keep(UNLESS_DUE(NULL, calloc, __VA_ARGS__))
#define free(block) fault_free(block)
#define mmap(...) UNLESS_DUE(MAP_FAILED, mmap, __VA_ARGS__)
#define opendir(...) UNLESS_DUE(NULL, opendir, __VA_ARGS__)

#define epoll_create1(...) IN_KERNEL(epoll_create1, __VA_ARGS__)
#define epoll_ctl(...) IN_KERNEL(epoll_ctl, __VA_ARGS__)
#define eventfd(...) IN_KERNEL(eventfd, __VA_ARGS__)
#define fcntl(...) IN_KERNEL(fcntl, __VA_ARGS__)
#define fdatasync(...) IN_KERNEL(fdatasync, __VA_ARGS__)
#define fstat(...) IN_KERNEL(fstat, __VA_ARGS__)
#define fstatfs(...) IN_KERNEL(fstatfs, __VA_ARGS__)
#define getrandom(...) IN_KERNEL(getrandom, __VA_ARGS__)
#define open(...) IN_KERNEL(open, __VA_ARGS__)
#define pread(...) IN_KERNEL(pread, __VA_ARGS__)
#define pwrite(...) IN_KERNEL(pwrite, __VA_ARGS__)
#define socket(...) IN_KERNEL(socket, __VA_ARGS__)
#define timerfd_create(...) IN_KERNEL(timerfd_create, __VA_ARGS__)

#define pindown_get(...) IN_CORE(pindown_get, __VA_ARGS__)
#define pindown_get_ex(...) IN_CORE(pindown_get_ex, __VA_ARGS__)
#define pindown_libfabric_open(...) IN_CORE(pindown_libfabric_open, __VA_ARGS__)
#define pindown_pool_alloc(...) IN_CORE(pindown_pool_alloc, __VA_ARGS__)
#define pindown_pool_open(...) IN_CORE(pindown_pool_open, __VA_ARGS__)

#define fi_av_insert(...) IN_PROVIDER(fi_av_insert, __VA_ARGS__)
#define fi_av_open(...) IN_PROVIDER(fi_av_open, __VA_ARGS__)
#define fi_control(...) IN_PROVIDER(fi_control, __VA_ARGS__)
#define fi_cq_open(...) IN_PROVIDER(fi_cq_open, __VA_ARGS__)
#define fi_domain(...) IN_PROVIDER(fi_domain, __VA_ARGS__)
#define fi_enable(...) IN_PROVIDER(fi_enable, __VA_ARGS__)
#define fi_endpoint(...) IN_PROVIDER(fi_endpoint, __VA_ARGS__)
#define fi_fabric(...) IN_PROVIDER(fi_fabric, __VA_ARGS__)
#define fi_getinfo(...) IN_PROVIDER(fi_getinfo, __VA_ARGS__)
#define fi_getname(...) IN_PROVIDER(fi_getname, __VA_ARGS__)
#define fi_read(...) IN_PROVIDER(fi_read, __VA_ARGS__)
#define fi_recv(...) IN_PROVIDER(fi_recv, __VA_ARGS__)
#define fi_send(...) IN_PROVIDER(fi_send, __VA_ARGS__)
#define fi_write(...) IN_PROVIDER(fi_write, __VA_ARGS__)
#define fi_writemsg(...) IN_PROVIDER(fi_writemsg, __VA_ARGS__)
/* The binding is made all the same: rxm cannot close an endpoint that has no address table. */
#define fi_ep_bind(...) (fi_ep_bind(__VA_ARGS__) || fault_due("fi_ep_bind") ? -FI_ENOMEM : 0)
#endif

#endif
