// SPDX-License-Identifier: MIT
#include "backend/smem/user.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/futex.h"
#include "vendor/smem.h"

#define LEAVING 1
#define EXIT_GRACE SECOND

/*
 * 0, or twice the user's pid and maybe LEAVING. It is no mutex, since a forked child must be able
 * to look at it. Its ordered accesses pass the library's state from each user to the next.
 */
static uint32_t user;
static uint32_t ends; /* counted after the user is cleared, and read before it */
static bool exiting;

static uint32_t own_word(void)
{
	return (uint32_t)getpid() << 1;
}

/* Gives the word, once it no longer shows this process on its way out. */
static uint32_t wait_for_leaver(int64_t deadline)
{
	for (;;) {
		uint32_t seen = load_ordered(&ends), word = load_ordered(&user);

		if (word != (own_word() | LEAVING) || clock_now() >= deadline)
			return word;
		futex_sleep(&ends, seen, deadline);
	}
}

int smem_user_begin(int64_t deadline)
{
	uint32_t word = wait_for_leaver(deadline);

	if (!word && compare_exchange(&user, &word, own_word()))
		return 0;
	if ((word & ~LEAVING) != own_word())
		return fail(EBUSY, "%s was in use when this process was forked; exec first",
			    smem_spec.file);
	if (word & LEAVING)
		return fail(EBUSY, "%s has not finished with this process's previous group",
			    smem_spec.file);
	return fail(EBUSY, "%s allows one rank in a process, and this one has it", smem_spec.file);
}

void smem_user_leaving(void)
{
	store_ordered(&user, own_word() | LEAVING);
}

void smem_user_end(void)
{
	store_ordered(&user, 0);
	futex_count(&ends);
}

static void at_exit(void)
{
	wait_for_leaver(clock_now() + EXIT_GRACE);
	store_ordered(&exiting, true);
}

static void register_at_exit(void)
{
	atexit(at_exit);
}

/* Handlers run in reverse, so this one comes before those of all that the library has made. */
void smem_user_watch_exit(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, register_at_exit);
}

bool smem_user_exiting(void)
{
	return load_ordered(&exiting);
}
