// SPDX-License-Identifier: MIT
/* Finding and killing descendants. */
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "family.h"

/* Fields of /proc/PID/stat, numbered as in proc(5), and a bit of the flags. */
#define STAT_NAME 2
#define STAT_PARENT 4
#define STAT_FLAGS 9
#define STAT_EXIT_CODE 52
#define PF_EXITING 0x4

/* Another namespace's numbers would lead us to strangers. */
static bool proc_is_ours(void)
{
	char self[16] = "";

	return readlink("/proc/self", self, sizeof(self) - 1) > 0 &&
	       strtol(self, NULL, 10) == getpid();
}

static unsigned long stat_field(const char *stat, int number)
{
	const char *field = strrchr(stat, ')'); /* the name may hold spaces and brackets */

	for (int i = STAT_NAME; field && i < number; i++)
		field = strchr(field + 1, ' ');
	return field ? strtoul(field, NULL, 10) : 0;
}

static bool read_process(pid_t pid, struct process *process)
{
	char path[32], stat[2048] = "";
	ssize_t bytes;
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/stat", pid);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return false;
	bytes = read(fd, stat, sizeof(stat) - 1);
	close(fd);
	process->pid = pid;
	process->parent = (pid_t)stat_field(stat, STAT_PARENT);
	process->how = 0;
	if (stat_field(stat, STAT_FLAGS) & PF_EXITING)
		process->how = (int)stat_field(stat, STAT_EXIT_CODE);
	return bytes > 0;
}

static struct family list_everybody(void)
{
	DIR *proc = proc_is_ours() ? opendir("/proc") : NULL;
	struct family all = { 0 };
	struct dirent *entry;
	size_t room = 0;

	if (!proc)
		return all;
	while ((entry = readdir(proc))) {
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

		if (all.count == room) {
			struct process *more;

			room = 2 * room + 256;
			more = reallocarray(all.members, room, sizeof(*more));
			if (!more)
				break;
			all.members = more;
		}
		if (pid > 0 && read_process(pid, &all.members[all.count]))
			all.count++;
	}
	closedir(proc);
	return all;
}

/* Move @parent's children from the rest of @all to the end of its first @found members. */
static size_t gather_children(struct family *all, size_t found, pid_t parent)
{
	for (size_t i = found; i < all->count; i++) {
		struct process process = all->members[i];

		if (process.parent == parent) {
			all->members[i] = all->members[found];
			all->members[found++] = process;
		}
	}
	return found;
}

struct family family_list(void)
{
	struct family all = list_everybody();
	size_t found = gather_children(&all, 0, getpid());

	for (size_t i = 0; i < found; i++)
		found = gather_children(&all, found, all.members[i].pid);
	all.count = found;
	return all;
}

const struct process *family_find(const struct family *family, pid_t pid)
{
	for (size_t i = 0; i < family->count; i++)
		if (family->members[i].pid == pid)
			return &family->members[i];
	return NULL;
}

bool family_has_environment(pid_t pid, const char *entry)
{
	char path[32], *line = NULL;
	bool found = false;
	size_t room = 0;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/environ", pid);
	file = fopen(path, "re");
	if (!file)
		return false;
	while (!found && getdelim(&line, &room, '\0', file) > 0)
		found = !strcmp(line, entry);
	free(line);
	fclose(file);
	return found;
}

/* One generation at a time, because only a child's pid cannot pass to a stranger meanwhile. */
void family_kill(bool (*chosen)(pid_t pid, const void *context), const void *context)
{
	pid_t self = getpid();
	size_t killed;

	do {
		struct family family = family_list();

		killed = 0;
		for (size_t i = 0; i < family.count && family.members[i].parent == self; i++) {
			pid_t pid = family.members[i].pid;

			if ((!chosen || chosen(pid, context)) && !kill(pid, SIGKILL))
				family.members[killed++].pid = pid;
		}
		for (size_t i = 0; i < killed; i++)
			waitpid(family.members[i].pid, NULL, 0);
		free(family.members);
	} while (killed);
}
