// SPDX-License-Identifier: MIT
/*
 * With -fsanitize=thread the compiler puts a call before every access to memory. This file stands in
 * for that sanitizer's run-time library, and so sees each store that the library makes. The linker
 * sends mmap(), munmap() and the copying functions here too.
 */
/* NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses, cert-*) */
#include "fuse.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>

#define ORDER __ATOMIC_SEQ_CST
#define MOST_MAPPINGS 128

static __thread uint64_t fuse;
static void (*burnt_down)(void);

/* The region, and the parts of its pools. The background thread maps some of them. */
static struct {
	_Atomic uintptr_t start; /* 0 if the entry is free */
	_Atomic size_t bytes;
} mappings[MOST_MAPPINGS];

void fuse_light(uint64_t count, void (*action)(void))
{
	burnt_down = action;
	fuse = count;
}

static bool counts(const volatile void *address)
{
	for (int i = 0; fuse && i < MOST_MAPPINGS; i++)
		if ((uintptr_t)address - mappings[i].start < mappings[i].bytes)
			return true;
	return false;
}

static void before_store(const volatile void *address)
{
	if (counts(address) && !--fuse)
		burnt_down();
}

void *__real_mmap64(void *at, size_t bytes, int protection, int flags, int fd, off_t offset);
int __real_munmap(void *at, size_t bytes);
void *__real_memmove(void *to, const void *from, size_t bytes);
void *__real_memset(void *to, int byte, size_t bytes);

void *__wrap_mmap64(void *at, size_t bytes, int protection, int flags, int fd, off_t offset)
{
	void *memory = __real_mmap64(at, bytes, protection, flags, fd, offset);

	if (fd < 0 || !(flags & MAP_SHARED) || memory == MAP_FAILED)
		return memory;
	for (int i = 0; i < MOST_MAPPINGS; i++) {
		uintptr_t none = 0;

		if (atomic_compare_exchange_strong(&mappings[i].start, &none, (uintptr_t)memory)) {
			mappings[i].bytes = bytes;
			return memory;
		}
	}
	abort();
}

int __wrap_munmap(void *at, size_t bytes)
{
	for (int i = 0; i < MOST_MAPPINGS; i++) {
		if (mappings[i].start - (uintptr_t)at < bytes) {
			mappings[i].bytes = 0;
			mappings[i].start = 0;
		}
	}
	return __real_munmap(at, bytes);
}

/* A copy counts as two stores, so that one kill leaves it half done. */
void *__wrap_memcpy(char *to, const char *from, size_t bytes)
{
	before_store(to);
	__real_memmove(to, from, bytes / 2);
	before_store(to);
	__real_memmove(to + bytes / 2, from + bytes / 2, bytes - bytes / 2);
	return to;
}

void *__wrap_mempcpy(char *to, const char *from, size_t bytes)
{
	return (char *)__wrap_memcpy(to, from, bytes) + bytes;
}

void *__wrap_memmove(void *to, const void *from, size_t bytes)
{
	before_store(to);
	return __real_memmove(to, from, bytes);
}

void *__wrap_memset(void *to, int byte, size_t bytes)
{
	before_store(to);
	return __real_memset(to, byte, bytes);
}

#define IGNORED(name)            \
	void __tsan_##name(void) \
	{                        \
	}

#define PLAIN(suffix)                            \
	IGNORED(read##suffix)                    \
	void __tsan_write##suffix(void *address) \
	{                                        \
		before_store(address);           \
	}

#define CHANGE(bits, name, builtin)                                                \
	uint##bits##_t __tsan_atomic##bits##_##name(volatile uint##bits##_t *word, \
						    uint##bits##_t value)          \
	{                                                                          \
		before_store(word);                                                \
		return builtin(word, value, ORDER);                                \
	}

#define ATOMICS(bits)                                                                           \
	CHANGE(bits, store, __atomic_exchange_n)                                                \
	CHANGE(bits, exchange, __atomic_exchange_n)                                             \
	CHANGE(bits, fetch_add, __atomic_fetch_add)                                             \
	CHANGE(bits, fetch_sub, __atomic_fetch_sub)                                             \
	CHANGE(bits, fetch_and, __atomic_fetch_and)                                             \
	CHANGE(bits, fetch_or, __atomic_fetch_or)                                               \
	uint##bits##_t __tsan_atomic##bits##_load(const volatile uint##bits##_t *word)          \
	{                                                                                       \
		return __atomic_load_n(word, ORDER);                                            \
	}                                                                                       \
	bool __tsan_atomic##bits##_compare_exchange_strong(                                     \
		volatile uint##bits##_t *word, uint##bits##_t *expected, uint##bits##_t value)  \
	{                                                                                       \
		before_store(word);                                                             \
		return __atomic_compare_exchange_n(word, expected, value, false, ORDER, ORDER); \
	}

/* clang-format off */
IGNORED(init)
IGNORED(func_entry)
IGNORED(func_exit)
IGNORED(atomic_signal_fence)
PLAIN(1)
PLAIN(2)
PLAIN(4)
PLAIN(8)
PLAIN(16)
PLAIN(_range)
ATOMICS(8)
ATOMICS(16)
ATOMICS(32)
ATOMICS(64)
/* clang-format on */

void __tsan_atomic_thread_fence(void)
{
	__atomic_thread_fence(ORDER);
}
/* NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses, cert-*) */
