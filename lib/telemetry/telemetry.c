// SPDX-License-Identifier: MIT
/* The public calls, and what the environment, fork() and exit() mean for telemetry. */
#include "telemetry/telemetry.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/log.h"
#include "telemetry/sampler.h"

#define BATCH_TIME (20 * MILLISECOND)
#define EXIT_TIMEOUT SECOND
#define UNITS_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

/* Serialises starting and stopping, and guards the flag. Not held while waiting for a collector. */
static pthread_mutex_t control = PTHREAD_MUTEX_INITIALIZER;
static bool has_started;

static struct fork_mark mark;
static int init_error;

static void before_fork(void)
{
	pthread_mutex_lock(&counters.lock);
}

static void in_parent(void)
{
	pthread_mutex_unlock(&counters.lock);
}

static void in_child(void)
{
	pthread_mutex_init(&control, NULL);
	has_started = false;
	sender_forget();
	counters_forget();
	fork_mark_init(&mark);
}

static void init(void)
{
	counters_init();
	init_error = -fork_mark_init(&mark) ?: pthread_atfork(before_fork, in_parent, in_child);
}

static int enter(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, init);
	if (init_error)
		return fail(init_error, "cannot watch for fork: %s", text_errno(init_error).s);
	/* _Fork() runs no handlers. */
	if (fork_mark_inherited(&mark))
		in_child();
	return 0;
}

static int start_locked(const char *address)
{
	struct endpoint endpoint;
	int ret = endpoint_parse(address, &endpoint);

	if (!ret && sender_state() != SHMBELL_TELEMETRY_OFF)
		return fail(EALREADY, "it is on already");
	ret = ret ?: sender_start(&endpoint, &sampler_ops, BATCH_TIME);
	has_started |= !ret;
	return ret;
}

int telemetry_from_environment(void)
{
	const char *address = secure_getenv("SHMBELL_TELEMETRY");
	int ret = enter();

	if (ret || !address || !*address)
		return ret;
	pthread_mutex_lock(&control);
	ret = has_started ? 0 : start_locked(address);
	pthread_mutex_unlock(&control);
	if (ret)
		error_prefix("SHMBELL_TELEMETRY: ");
	return ret;
}

int shmbell_telemetry_start(const char *address)
{
	int ret = address ? enter() : fail(EINVAL, "the address is NULL");

	if (!ret) {
		pthread_mutex_lock(&control);
		ret = start_locked(address);
		pthread_mutex_unlock(&control);
	}
	if (ret)
		error_prefix("start of telemetry: ");
	return ret;
}

int shmbell_telemetry_state(void)
{
	return enter() ? SHMBELL_TELEMETRY_OFF : sender_state();
}

uint64_t shmbell_telemetry_drops(void)
{
	return enter() ? 0 : load_once(&sender_drops);
}

int shmbell_telemetry_flush(int64_t timeout_ns)
{
	if (timeout_ns < 0)
		return fail(EINVAL, "flush of telemetry: the timeout is negative");
	return enter() ?: sender_flush(timeout_ns);
}

int shmbell_telemetry_stop(int64_t timeout_ns)
{
	int ret, cancel;

	if (timeout_ns < 0)
		return fail(EINVAL, "stop of telemetry: the timeout is negative");
	if (shmbell_telemetry_state() == SHMBELL_TELEMETRY_OFF)
		return 0;
	ret = sender_close(timeout_ns);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
	pthread_mutex_lock(&control);
	sender_stop();
	counters_free_removed();
	pthread_mutex_unlock(&control);
	pthread_setcancelstate(cancel, NULL);
	return ret;
}

/* After the program's own exit handlers. It frees nothing, since other threads may be inside. */
__attribute__((destructor)) static void flush_at_exit(void)
{
	if (sender_state() != SHMBELL_TELEMETRY_OFF && !fork_mark_inherited(&mark) &&
	    sender_close(EXIT_TIMEOUT))
		log_at(SHMBELL_LOG_WARNING, "the last sample is lost: %s", shmbell_last_error());
}

static int check_counter(const char *name, const char *units, uint32_t flags)
{
	size_t length = 0;

	if (!name)
		return fail(EINVAL, "the name is NULL");
	while (name[length] >= ' ' && name[length] <= '~')
		length++;
	if (!length || length >= COUNTER_NAME_BYTES || name[length])
		return fail(EINVAL, "the name '%.100s' is not 1 to %d printable ASCII characters",
			    name, COUNTER_NAME_BYTES - 1);
	length = units ? strspn(units, UNITS_LETTERS) : 0;
	if (units && (!length || length >= COUNTER_UNITS_BYTES || units[length]))
		return fail(EINVAL, "the units '%.100s' are not 1 to %d letters, digits or '_'",
			    units, COUNTER_UNITS_BYTES - 1);
	if (flags & ~SHMBELL_COUNTER_LEVEL)
		return fail(EOPNOTSUPP, "the flags %#x are unknown",
			    flags & ~SHMBELL_COUNTER_LEVEL);
	return 0;
}

int shmbell_counter_create(const char *name, const char *units, uint32_t flags,
			   struct shmbell_counter **counter)
{
	const struct counter_spec spec = { name, units ?: "", "Kept by the application",
					   .level = flags & SHMBELL_COUNTER_LEVEL };
	int ret;

	if (!counter)
		return fail(EINVAL, "new counter: the place for it is NULL");
	*counter = NULL;
	ret = check_counter(name, units, flags) ?: telemetry_from_environment();
	ret = ret ?: counter_insert(&spec, NULL, counter);
	if (ret)
		error_prefix("new counter: ");
	else
		sender_wake(SEND_SOON); /* one directory for a run of new counters */
	return ret;
}

void shmbell_counter_destroy(struct shmbell_counter *counter)
{
	if (counter && !enter())
		counter_remove(counter);
}

void telemetry_add(const void *source, const char *prefix, const struct counter_spec *specs,
		   size_t count)
{
	char name[COUNTER_NAME_BYTES];
	struct shmbell_counter *counter;
	int ret = 0;

	for (size_t i = 0; i < count && !ret; i++) {
		struct counter_spec spec = specs[i];

		snprintf(name, sizeof(name), "%s: %s", prefix, spec.name);
		spec.name = name;
		ret = counter_insert(&spec, source, &counter);
	}
	sender_wake(SEND_NOW);
	if (!ret)
		return;
	fetch_add(&sender_drops, 1);
	log_at(SHMBELL_LOG_WARNING, "%s lacks counters: %s", prefix, shmbell_last_error());
}

void telemetry_remove(const void *source)
{
	counters_remove_source(source);
}
