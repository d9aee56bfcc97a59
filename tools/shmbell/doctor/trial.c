// SPDX-License-Identifier: MIT
/* A real group of two ranks in this process, with a message and a ring between them. */
#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "doctor.h"

#define TIMEOUT_NS (10 * NS_PER_S)

static int try_pair(const char *address, struct shmbell_group *group[2])
{
	struct shmbell_config config = { .size = sizeof(config), .ranks = 2 };
	char byte = 0;
	int error = 0;

	for (; config.rank < 2 && !error; config.rank++) {
		config.flags = config.rank ? 0 : SHMBELL_EXCLUSIVE;
		error = shmbell_join(address, &config, &group[config.rank]);
	}
	error = error ?: shmbell_send(group[0], 1, 0, &byte, 1, TIMEOUT_NS);
	error = error ?: shmbell_recv(group[1], 0, 0, &byte, 1, NULL, TIMEOUT_NS);
	error = error ?: shmbell_ring(group[1], 0, 1);
	return error ?: shmbell_wait(group[0], 1, NULL, TIMEOUT_NS);
}

static const char *remedy(int error)
{
	switch (error) {
	case ENOMEM:
		return "raise the limit that a note above names; for a thread, ulimit -u or pids.max";
	case EMFILE:
		return "raise the limit on descriptors, as the note above says";
	case EINVAL:
		return "correct or unset the setting that is named";
	default:
		return "look for a seccomp filter or a security policy that denies this";
	}
}

static const char *directory_remedy(int error)
{
	switch (error) {
	case EACCES:
		return "let this user write to the directory, as by a group that all its users are in";
	case EROFS:
		return "mount the directory read-write";
	case ENOENT:
		return "make or mount the directory";
	case EIO:
		return "mount /proc";
	default:
		return remedy(error);
	}
}

/* @place comes between the scheme and a fresh name. */
static int try_join(const char *scheme, const char *place)
{
	struct shmbell_group *group[2] = { NULL, NULL };
	char address[2 * SHMBELL_ADDRESS_BYTES];
	int error;

	/* Containers share names and repeat pids. */
	snprintf(address, sizeof(address), "%s:%s%sdoctor-%d-%llx", scheme, place,
		 *place ? "/" : "", getpid(), (unsigned long long)cli_now_ns());
	error = try_pair(address, group);
	shmbell_leave(group[1]);
	shmbell_leave(group[0]);
	return error;
}

void check_join(const char *scheme)
{
	int error = try_join(scheme, "");

	if (error) {
		finding(scheme, VERDICT_FAULT, "%s", shmbell_last_error());
		fix("%s", remedy(-error));
	} else {
		finding(scheme, VERDICT_OK, "two ranks joined, and passed a message and a ring");
	}
}

/* The directory that a join of $SHMBELL_ADDRESS would write to, or NULL if that is not unix:. */
static const char *directory_in_use(char address[SHMBELL_ADDRESS_BYTES])
{
	char *path = address + strlen("unix:");

	if (shmbell_resolve(NULL, address, SHMBELL_ADDRESS_BYTES) ||
	    strncmp(address, "unix:", strlen("unix:")) != 0)
		return NULL;
	*strchrnul(strrchr(path, '/'), '@') = '\0';
	return access(path, F_OK) && errno == ENOENT ? dirname(path) : path;
}

void check_directory(const char *given)
{
	char address[SHMBELL_ADDRESS_BYTES];
	const char *wanted = given ?: directory_in_use(address);
	int error = try_join("unix", wanted ?: "/tmp");

	if (!error) {
		finding("unix", VERDICT_OK,
			"two ranks joined in %s, and passed a message and a ring",
			wanted ?: "/tmp");
		return;
	}
	/* A container that has no use for unix: need not have a /tmp. */
	finding("unix", wanted ? VERDICT_FAULT : VERDICT_NOTE, "%s", shmbell_last_error());
	fix("%s", wanted ? directory_remedy(-error) :
			   "if you use unix:, name its directory: shmbell doctor DIRECTORY");
}
