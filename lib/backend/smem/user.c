// SPDX-License-Identifier: MIT
#include "backend/smem/user.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/atomic.h"
#include "base/clock.h"
#include "vendor/smem.h"

#define EXIT_GRACE SECOND
#define UNINIT_GRACE (3 * SECOND) /* it joins a thread that sleeps for 2 s at a time */

struct vendor_user smem_user = { .spec = &smem_spec };

/* Each side stores its own and then loads the other's, so at least one sees the other. */
static bool exiting, in_uninit;

static void at_exit(void)
{
	vendor_user_at_exit(&smem_user, clock_now() + EXIT_GRACE);
	store_ordered(&exiting, true);
	if (load_ordered(&in_uninit))
		vendor_user_at_exit(&smem_user, clock_now() + UNINIT_GRACE);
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

bool smem_user_begin_uninit(void)
{
	store_ordered(&in_uninit, true);
	return !smem_user_exiting();
}

void smem_user_end_uninit(void)
{
	store_ordered(&in_uninit, false);
}
