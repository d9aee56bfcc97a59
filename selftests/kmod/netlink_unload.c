// SPDX-License-Identifier: MIT
/* Unloading the module while netlink sockets are open. */
#include <sys/syscall.h>

#include "genl.h"

#define MODULES "/.vm/shmbell-modules"

static int modules(const char *action)
{
	pid_t pid = spawn();

	if (!pid)
		_exit(execl(MODULES, MODULES, action, NULL));
	return reap(pid);
}

static int unload(void)
{
	return syscall(SYS_delete_module, "shmbell", O_NONBLOCK) ? -errno : 0;
}

TEST(a_dump_delays_it_and_subscribers_are_told)
{
	struct nl_sock *subscriber = client(), *dumper = client();
	struct shmbell_ioc_join arg = join_arg(0);
	int fd;

	if (access(MODULES, X_OK))
		SKIP(return, "needs the guest of tools/vm/run");
	SAME(0, modules("unload-drivers"));
	OK(device = open("/dev/shmbell", O_RDWR | O_CLOEXEC));
	arg.shape.ranks = SHMBELL_MAX_RANKS;
	OK(fd = join_with(&arg));
	send_request(dumper, request(SHMBELL_CMD_GET_RANK, NLM_F_DUMP));
	close(fd);
	close(device);
	SAME(0, subscribe(subscriber));

	SAME(-EWOULDBLOCK, unload());
	nl_socket_free(dumper);
	/* A closed socket is freed a little later. */
	UNTIL(!unload());
	SAME(0, modules("load"));
	SAME(POLLERR, poll_in(nl_socket_get_fd(subscriber), 0));
	SAME(-ENODEV, events(subscriber));
	nl_socket_free(subscriber);
}

int main(int argc, char **argv)
{
	close(device); /* it would hold the module */
	return test_harness_run(argc, argv);
}
