/* SPDX-License-Identifier: MIT */
/* A bare futex between processes: no spinning, and a system call for every wake. */
#ifndef BENCH_FUTEX_H
#define BENCH_FUTEX_H

#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

static inline void futex_post(atomic_uint *word, unsigned int value)
{
	/* Pairs with the load in futex_await_change(). */
	atomic_store_explicit(word, value, memory_order_release);
	syscall(SYS_futex, word, FUTEX_WAKE, 1, NULL, NULL, 0);
}

static inline void futex_await_change(atomic_uint *word, unsigned int old)
{
	/* Pairs with the store in futex_post(). */
	while (atomic_load_explicit(word, memory_order_acquire) == old)
		syscall(SYS_futex, word, FUTEX_WAIT, old, NULL, NULL, 0);
}

#endif /* BENCH_FUTEX_H */
