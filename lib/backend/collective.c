// SPDX-License-Identifier: MIT
/* Why a collective is refused, in the same words on every backend. */
#include "backend/collective.h"

#include <inttypes.h>

#include "backend/backend.h"
#include "base/error.h"

int collective_busy(const struct shmbell_group *group, const struct collective *call,
		    const struct collective *entered)
{
	return fail(EINVAL, "%s on %s: another thread is in %s", collective_name(call->kind),
		    group->address, collective_name(entered->kind));
}

int collective_unfinished(const struct shmbell_group *group, const struct collective *call,
			  const struct collective *entered)
{
	return fail(EINVAL,
		    "%s on %s: an earlier %s is unfinished; repeat it unchanged, or regroup",
		    collective_name(call->kind), group->address, collective_name(entered->kind));
}

int collective_disagreed(struct shmbell_group *group, const struct collective *call,
			 const struct collective *entered, int rank, unsigned int kind,
			 uint64_t bytes)
{
	const char *name = collective_name(call->kind), *who = group_label(group, rank);

	if (!entered->kind)
		return fail(EINVAL, "%s on %s: an earlier one disagreed with %s, so regroup first",
			    name, group->address, who);
	if (kind != call->kind)
		return fail(EINVAL, "%s on %s: %s called %s", name, group->address, who,
			    collective_name(kind));
	if (bytes != call->bytes)
		return fail(EINVAL, "%s on %s: %s gave %" PRIu64 " bytes, and this rank %zu", name,
			    group->address, who, bytes, call->bytes);
	return fail(EINVAL, "%s on %s: %s gave other arguments", name, group->address, who);
}
