/* SPDX-License-Identifier: MIT */
/*
 * The caller's descendants, found through /proc. The caller is a child subreaper, so a process
 * stays among them whatever becomes of its parent, its process group or its session.
 */
#ifndef SHMBELL_FAMILY_H
#define SHMBELL_FAMILY_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

struct process {
	pid_t pid, parent;
	int how; /* what waitpid() is going to say if it has begun to exit; else 0 */
};

struct family {
	struct process *members; /* from malloc() */
	size_t count;
};

/* Parents come before their children. Empty if /proc is missing or of another PID namespace. */
struct family family_list(void);

/* NULL if @pid is not a member. */
const struct process *family_find(const struct family *family, pid_t pid);

/* Whether @entry, which is NAME=VALUE, was in the environment that @pid started with. */
bool family_has_environment(pid_t pid, const char *entry);

/*
 * Kill and reap the children that @chosen picks (all if it is NULL), and likewise the children
 * that those leave to the caller, until none is left that the caller may kill.
 */
void family_kill(bool (*chosen)(pid_t pid, const void *context), const void *context);

#endif /* SHMBELL_FAMILY_H */
