// SPDX-License-Identifier: MIT
/* Bells, and the descriptor for event loops. */
#include "python/method.h"

METHOD(group, ring, ", to, bells=1",
       "Ring a mask of a peer's 32 bells, or with None all others'. Never blocks.")
{
	shmbell_peer to = SHMBELL_ALL_RANKS;
	uint64_t bells = 1;

	if (!py_to_peer(args->to, "to", &to) ||
	    !py_to_number(args->bells, "bells", UINT32_MAX, &bells) || !py_group_check(group))
		return NULL;
	return py_done(group, shmbell_ring(group->handle, to, (uint32_t)bells));
}

struct bells {
	uint64_t wanted;
	uint32_t rung;
};

static int attempt_wait(struct shmbell_group *handle, void *context, int64_t timeout_ns)
{
	struct bells *bells = context;

	return shmbell_wait(handle, (uint32_t)bells->wanted, &bells->rung, timeout_ns);
}

METHOD(group, wait, ", bells=0xFFFFFFFF, timeout=None",
       "Wait until one of these bells was rung, and take those that were.")
{
	struct bells bells = { .wanted = UINT32_MAX };
	int64_t timeout_ns;
	int ret;

	if (!py_to_number(args->bells, "bells", UINT32_MAX, &bells.wanted) ||
	    !py_to_timeout(args->timeout, &timeout_ns))
		return NULL;
	ret = py_call(group, attempt_wait, &bells, timeout_ns);
	if (ret)
		return py_fail(group, ret);
	if (!PyErr_CheckSignals())
		return PyLong_FromUnsignedLong(bells.rung);
	/* They are for the next wait, as kept.h explains. */
	if (py_group_open(group))
		shmbell_ring(group->handle, group->rank, bells.rung);
	return NULL;
}

METHOD(group, fileno, "", "A descriptor to poll for reading after arm(). Do not read or close it.")
{
	int fd = py_group_check(group) ? shmbell_fd(group->handle) : RAISED;

	return fd < 0 ? py_fail(group, fd) : PyLong_FromLong(fd);
}

static int attempt_arm(struct shmbell_group *handle, void *context UNUSED,
		       int64_t timeout_ns UNUSED)
{
	return shmbell_arm(handle);
}

METHOD(group, arm, "",
       "Call before each poll. False: there is news, so try each call with timeout 0 first.")
{
	int ret = py_call(group, attempt_arm, NULL, 0);

	return ret && ret != -EBUSY ? py_fail(group, ret) : PyBool_FromLong(!ret);
}
