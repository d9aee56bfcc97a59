// SPDX-License-Identifier: MIT
/* What all kinds of region share. */
#include "region/region.h"

#include <pwd.h>
#include <string.h>
#include <unistd.h>

#include "base/job.h"

_Static_assert(MAX_RANKS == SHMBELL_MAX_RANKS, "a rankset is a target's set of ranks");

static int parse_user(const char *user, uid_t *uid)
{
	struct passwd entry, *found = NULL;
	char buffer[16384];
	uint64_t number;
	int error;

	if (text_to_number(user, UINT32_MAX - 1, &number)) {
		*uid = (uid_t)number;
		return 0;
	}
	if (!*user)
		return fail(EINVAL, "no user follows the '@'");
	error = getpwnam_r(user, &entry, buffer, sizeof(buffer), &found);
	if (error && error != ENOENT)
		return fail(EINVAL, "cannot look up user '%s': %s", user, text_errno(error).s);
	if (!found)
		return fail(EINVAL, "there is no user '%s'", user);
	*uid = entry.pw_uid;
	return 0;
}

int region_name_parse(const char *text, struct region_name *name)
{
	size_t length = strcspn(text, "@");

	if (!length)
		return fail(EINVAL, "the name is empty");
	if (length >= sizeof(name->text))
		return fail(EINVAL, "the name has %zu bytes, and the limit is %zu", length,
			    sizeof(name->text) - 1);
	if (memchr(text, ':', length))
		return fail(EINVAL, "a name cannot contain ':'");
	*name = (struct region_name){ .owner = geteuid() };
	memcpy(name->text, text, length);
	return text[length] ? parse_user(text + length + 1, &name->owner) : 0;
}

/* An '@' before the last '/' is part of the path. */
int region_path_parse(const char *text, struct region_name *name)
{
	const char *user = strchrnul(strrchr(text, '/') ?: text, '@');
	size_t length = (size_t)(user - text);
	int ret;

	if (!length)
		return fail(EINVAL, "the path is empty");
	if (length >= sizeof(name->directory))
		return fail(EINVAL, "the path is too long");
	*name = (struct region_name){ .owner = geteuid(), .any_owner = !*user };
	memcpy(name->directory, text, length);
	ret = *user ? parse_user(user + 1, &name->owner) : 0;
	if (ret)
		error_prefix("unless the path ends with '/', a user follows its '@': ");
	return ret;
}

int region_owner_unmapped(const struct region_name *name)
{
	if (name->owner == geteuid())
		return fail(EINVAL,
			    "this process's user has no uid in its user namespace; map one");
	return fail(EINVAL, "this user namespace has no user %u", name->owner);
}

int region_too_open(const struct region_request *request, uint32_t mode, uint32_t gid)
{
	return fail(EINVAL,
		    "the region exists with mode %04o and group %u, which admit users that this "
		    "join's mode %04o and group %u would not; all its ranks must leave first",
		    mode | 0600, gid, (request->mode ?: mode) | 0600,
		    request->flags & SHMBELL_JOIN_GID ? request->gid : getegid());
}

int region_refused(const struct region_request *request, int error,
		   const struct shmbell_shape *shape, int pid)
{
	switch (error) {
	case ENOENT:
		if (request->name.owner != geteuid())
			return fail(error, "user %u has no region of that name",
				    request->name.owner);
		return fail(error, "there is no such region");
	case EEXIST:
		return fail(error, "the region exists already");
	case EACCES:
		return fail(error, "the mode and group that user %u gave it do not admit user %u",
			    request->name.owner, geteuid());
	case EPERM:
		return fail(error, "user %u is not in group %u", geteuid(), request->gid);
	case EINVAL:
		if (request->flags & SHMBELL_JOIN_GID)
			return fail(error, "this user namespace has no group %u", request->gid);
		return region_owner_unmapped(&request->name);
	case EKEYREJECTED:
		return job_refused();
	case EAGAIN:
		return fail(ETIMEDOUT,
			    "timed out after %s waiting for another job to finish joining",
			    text_time(request->timeout_ns).s);
	case EPROTO:
		return fail(error, "the region has layout version %#x, and this library %#x",
			    shape->protocol, request->shape.protocol);
	case ERANGE:
		return fail(EINVAL, "there is no rank %u: the region has %u ranks", request->rank,
			    shape->ranks);
	case EBUSY:
		return fail(error, "%s is held", text_rank((int)request->rank, pid).s);
	case EUSERS:
		return fail(error, "no rank other than 0 is free");
	case ENOMEDIUM:
		return fail(error, "the device's memory is not formatted; run 'shmbell format'");
	case EUCLEAN:
		return fail(EPROTO, "the device's header is damaged, or of another version or "
				    "device; run 'shmbell format'");
	case ESTALE:
		return fail(error, "the device is being formatted");
	default:
		return fail(error, "%s", text_errno(error).s);
	}
}

int region_format_refused(const struct shmbell_ioc_format *request, int error)
{
	switch (error) {
	case ENOSPC:
		return fail(error, "these ranks and sizes take %s, and the device has %s",
			    text_bytes(SHMBELL_HEADER_BYTES + request->shape.bytes).s,
			    text_bytes(SHMBELL_HEADER_BYTES + request->capacity).s);
	case EBUSY:
		if (request->rank < MAX_RANKS)
			return fail(error, "it is in use: rank %u is held", request->rank);
		return fail(error, "it is in use: somebody is joining or formatting it");
	case ENOTEMPTY:
		return fail(error, "its memory holds unknown data: another program's, or noise "
				   "after a power-on");
	case EPERM:
		return fail(error, "forcing takes CAP_SYS_ADMIN");
	default:
		return fail(error, "%s", text_errno(error).s);
	}
}

struct holder region_holder(const struct region *region, int rank)
{
	const struct shmbell_rank_status *status = &region->status->rank[rank];
	struct holder holder;
	int tries = 8; /* bounded, since a peer may be writing rubbish */

	/* Acquire pairs with a joiner's release of the word, after it wrote the other two. */
	do {
		holder.word = load_acquire(&status->holder);
		holder.died = load_acquire(&status->died);
		holder.history = load_acquire(&status->history);
	} while (load_once(&status->holder) != holder.word && --tries);
	return holder;
}
