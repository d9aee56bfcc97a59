// SPDX-License-Identifier: MIT
/*
 * A process can learn its uid in the parent of its user namespace, and no further up. So in nested
 * namespaces, two processes of one user may put different numbers in a name, and each make a region:
 * twins. A creator looks for a twin once it answers callers itself, so of two that race, at least one
 * finds the other.
 */
#include "region/memfd/observe.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fork.h"

/* Other users' regions are not asked, so that one that is stopped holds nobody up. */
static bool may_be_ours(const struct memfd_sighting *sighting, const char *prefix)
{
	int unused = -1, fd = -1;
	bool ours;

	for_each_rank(rank, &sighting->bound)
		if (fd < 0)
			fd = memfd_connect(prefix, rank, &unused);
	ours = fd >= 0 && memfd_credentials(fd).uid == geteuid();
	private_close(&fd);
	private_close(&unused);
	return ours;
}

static int check(const struct memfd_region *m, const struct region_request *request,
		 const struct memfd_sighting *sighting, int64_t deadline)
{
	const char *prefix = sighting->prefix;
	struct memfd_answer answer;
	struct stat inode;
	bool twin;
	int fd;

	if (strcmp(sighting->name.text, request->name.text) != 0 || !strcmp(prefix, m->prefix) ||
	    !may_be_ours(sighting, prefix))
		return 0;
	fd = memfd_fetch(&m->ids, prefix, request, &answer, deadline);
	if (fd < 0)
		return fd == -ENOENT || fd == -EACCES ? 0 : fd;
	twin = !fstat(fd, &inode) && ids_owns(&m->ids, geteuid(), fd, &inode);
	private_close(&fd);
	if (!twin)
		return 0;
	return fail(EADDRINUSE,
		    "this user has a region of that name already, but at another depth of nested "
		    "user namespaces, where memfd: cannot join it; use kernel:");
}

int memfd_check_twins(const struct memfd_region *m, const struct region_request *request,
		      int64_t deadline)
{
	struct memfd_sighting *sightings;
	int count = memfd_scan(&m->ids, &sightings);
	/* Outside any namespace, the name is right even where /proc is hidden. */
	int ret = count == -EIO && m->ids.users.whole ? 0 : count < 0 ? count : 0;

	for (int i = 0; !ret && i < count; i++)
		ret = check(m, request, &sightings[i], deadline);
	free(sightings);
	return ret;
}
