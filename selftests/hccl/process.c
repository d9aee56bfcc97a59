// SPDX-License-Identifier: MIT
/* What the library and the transport take from the process: its one port, memory and descriptors. */
#include <sys/wait.h>

#include "support/services.h"

CASE(a_process_holds_one_rank_and_its_child_none, 0)
{
	const char *table = table_with("");
	struct shmbell_group *g;
	int status;
	pid_t child;

	set_switch("MANY", NULL);
	g = JOIN(0, 2);
	GIVES(-EBUSY, TRY_JOIN(1, 2));
	SAYS("libhccd.so allows one rank in a process");
	GIVES(-EBUSY, try_join(saved("other", table, strlen(table)), CONFIG(0, 2)));
	child = SYS(fork());
	if (!child) {
		GIVES(-EBUSY, TRY_JOIN(1, 2));
		SAYS("forked");
		_exit(0);
	}
	SYS(waitpid(child, &status, 0));
	CHECK_EQ(status, 0);
	leave(g);
	g = JOIN(0, 2);
	SPAWN(workout, 1, 2);
	workout(g);
}

static void work_in_registered_memory(int rank)
{
	struct shmbell_group *g;

	set_switch("REGISTERED_ONLY", "1");
	g = JOIN(rank, 2);
	workout(g);
	OK(put(g, !rank, 1, LARGE));
	OK(take(g, !rank, 1, LARGE));
	allgather_checked(g, MIB, 1);
	leave(g);
}

CASE(every_packet_lies_in_registered_memory, 0)
{
	pid_t first;

	prepare_group(CONFIG(0, 2));
	first = start(work_in_registered_memory, 0);
	reap(start(work_in_registered_memory, 1));
	reap(first);
}

static void meet_without_streams(int unused)
{
	struct shmbell_group *g;

	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		close(fd);
	g = JOIN(0, 2);
	reach(1);
	workout(g);
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		CHECK(fcntl(fd, F_GETFD) < 0 || (fcntl(fd, F_GETFL) & O_PATH));
	leave(g);
}

CASE(the_librarys_sockets_keep_off_the_standard_descriptors, 0)
{
	pid_t first;

	prepare_group(CONFIG(0, 2));
	first = start(meet_without_streams, 0);
	await(1);
	reap(SPAWN(workout, 1, 2));
	reap(first);
}

/* The first argument of the system call that the service's thread sleeps in, or -1. */
static int epoll_of_the_service(void)
{
	struct numbers threads;
	char line[256] = "";
	int fd;

	list_threads(getpid(), &threads);
	for (int i = 0; i < threads.count; i++) {
		if (!runs_services(threads.at[i]))
			continue;
		fd = SYS(open(text("/proc/self/task/%d/syscall", threads.at[i]), O_RDONLY));
		SYS(read(fd, line, sizeof(line) - 1));
		close(fd);
	}
	fd = (int)strtol(line + strcspn(line, " "), NULL, 16);
	memset(line, 0, sizeof(line));
	if (readlink(text("/proc/self/fd/%d", fd), line, sizeof(line) - 1) < 0)
		return -1;
	return strstr(line, "eventpoll") ? fd : -1;
}

CASE(the_service_goes_on_without_spinning_when_its_epoll_is_closed, 0)
{
	struct shmbell_group *g = JOIN(0, 2);
	long sleeps;
	int fd;

	REQUIRE(!SANITIZED, "TSan reports the close of a descriptor that is in use");
	EVENTUALLY((fd = epoll_of_the_service()) >= 0);
	SYS(dup2(SYS(open("/dev/null", O_RDONLY)), fd));
	services_run();
	SPAWN(workout, 1, 2);
	workout(g);
	leave(g);
	EVENTUALLY(!service_threads(&sleeps));
}

CASE(a_file_that_took_the_descriptors_number_is_left_alone, 0)
{
	struct shmbell_group *g = JOIN(0, 1);
	int fd = shmbell_fd(g);

	SYS(dup2(SYS(memfd_create("the program's", 0)), fd));
	GIVES(-EBADF, shmbell_arm(g));
	shmbell_interrupt(g);
	leave(g);
	CHECK_EQ(lseek(fd, 0, SEEK_END), 0);
}
