// SPDX-License-Identifier: MIT
/* The environment variables that make the edition fail, dawdle or pose as another build. */
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "edition.h"

#define FIRST_RELEASE "1.0.0"
#define HEARTBEAT_MS 2000

struct switches switches;

static _Atomic uint32_t failing_calls;

static const char *const calls[] = {
	"smem_shm_init",
	"smem_shm_create",
	"smem_shm_destroy",
	"smem_shm_control_barrier",
	"smem_shm_control_allgather",
	"smem_shm_set_extra_context",
	"smem_shm_topology_can_reach",
	"smem_shm_get_symmetric_size",
};

/* An empty variable counts as unset. */
static const char *value_of(const char *name)
{
	const char *text = secure_getenv(name);

	return text && *text ? text : NULL;
}

bool is_first_release(void)
{
	return !strcmp(value_of("SHMBELL_CPU_SMEM_VERSION") ?: "", FIRST_RELEASE);
}

static int32_t parse_number(const char *name, const char *text, uint32_t *number)
{
	size_t digits = strspn(text, "0123456789");

	if (!digits || digits > 9 || text[digits])
		return refuse(BAD_PARAMETER, "%s needs a number of at most nine digits", name);
	*number = (uint32_t)strtoul(text, NULL, 10);
	return 0;
}

static int32_t read_number(const char *name, uint32_t *number)
{
	const char *text = value_of(name);

	return text ? parse_number(name, text, number) : 0;
}

static int32_t read_call(const char *name, struct call_switch *setting)
{
	const char *text = value_of(name);
	size_t length = text ? strcspn(text, ":") : 0;

	if (!text)
		return 0;
	for (size_t i = 0; i < sizeof(calls) / sizeof(calls[0]); i++)
		if (length == strlen(calls[i]) && !memcmp(text, calls[i], length))
			setting->call = calls[i];
	if (!setting->call || !text[length])
		return refuse(BAD_PARAMETER, "%s needs CALL:NUMBER, such as smem_shm_create:1",
			      name);
	return parse_number(name, text + length + 1, &setting->number);
}

int32_t switches_read(void)
{
	int32_t code;

	switches = (struct switches){ .heartbeat_ms = HEARTBEAT_MS,
				      .unreachable = UINT32_MAX,
				      .first_release = is_first_release() };
	failing_calls = 0;
	if (value_of("SHMBELL_CPU_SMEM_VERSION") && !switches.first_release)
		return refuse(BAD_PARAMETER, "SHMBELL_CPU_SMEM_VERSION can only be " FIRST_RELEASE);
	code = read_call("SHMBELL_CPU_SMEM_FAIL", &switches.fail);
	code = code ?: read_call("SHMBELL_CPU_SMEM_DELAY", &switches.delay);
	code = code ?: read_number("SHMBELL_CPU_SMEM_HEARTBEAT", &switches.heartbeat_ms);
	code = code ?: read_number("SHMBELL_CPU_SMEM_RACE", &switches.race_ms);
	code = code ?: read_number("SHMBELL_CPU_SMEM_NO_NPU", &switches.no_npu);
	code = code ?: read_number("SHMBELL_CPU_SMEM_PROTECT", &switches.protect);
	return code ?: read_number("SHMBELL_CPU_SMEM_UNREACHABLE", &switches.unreachable);
}

void pause_for(uint32_t ms)
{
	struct timespec left = { .tv_sec = ms / 1000, .tv_nsec = ms % 1000 * MILLISECOND };

	while (nanosleep(&left, &left) && errno == EINTR)
		;
}

int32_t switches_enter(const char *call)
{
	call += strlen("cpu_");
	say(LEVEL_DEBUG, "%s begins", call);
	if (switches.delay.call && !strcmp(call, switches.delay.call))
		pause_for(switches.delay.number);
	if (switches.fail.call && !strcmp(call, switches.fail.call) &&
	    ++failing_calls >= switches.fail.number)
		return refuse(FAILURE, "SHMBELL_CPU_SMEM_FAIL made this call fail");
	return 0;
}
