/* SPDX-License-Identifier: MIT */
/* Access to words that other threads or processes use. Each caller says what it pairs with. */
#ifndef BASE_ATOMIC_H
#define BASE_ATOMIC_H

#define load_once(word) __atomic_load_n(word, __ATOMIC_RELAXED)
#define load_acquire(word) __atomic_load_n(word, __ATOMIC_ACQUIRE)
#define store_once(word, value) __atomic_store_n(word, value, __ATOMIC_RELAXED)
#define store_release(word, value) __atomic_store_n(word, value, __ATOMIC_RELEASE)

/* These are acquires and releases too, and keep their order among themselves. */
#define load_ordered(word) __atomic_load_n(word, __ATOMIC_SEQ_CST)
#define store_ordered(word, value) __atomic_store_n(word, value, __ATOMIC_SEQ_CST)
#define fetch_set(word, value) __atomic_exchange_n(word, value, __ATOMIC_SEQ_CST)
#define fetch_add(word, value) __atomic_fetch_add(word, value, __ATOMIC_SEQ_CST)
#define fetch_and(word, value) __atomic_fetch_and(word, value, __ATOMIC_SEQ_CST)
#define fetch_or(word, value) __atomic_fetch_or(word, value, __ATOMIC_SEQ_CST)
#define compare_exchange(word, expected, value) \
	__atomic_compare_exchange_n(word, expected, value, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)

/* Orders earlier stores before later loads, which acquire and release do not. */
#define full_fence() __atomic_thread_fence(__ATOMIC_SEQ_CST)
/* Orders earlier loads before later loads and stores. */
#define acquire_fence() __atomic_thread_fence(__ATOMIC_ACQUIRE)
/* Orders earlier loads and stores before later stores. */
#define release_fence() __atomic_thread_fence(__ATOMIC_RELEASE)
#define compiler_fence() __atomic_signal_fence(__ATOMIC_SEQ_CST)

static inline void cpu_relax(void)
{
#if defined(__x86_64__) || defined(__i386__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("isb" ::: "memory");
#else
	compiler_fence();
#endif
}

/* Start taking the line at @address from other cores. On x86 the builtin would only share it. */
static inline void prefetch_for_write(const void *address)
{
#ifdef __x86_64__
	__asm__("prefetchw %0" : : "m"(*(const char *)address));
#else
	__builtin_prefetch(address, 1);
#endif
}

#endif
