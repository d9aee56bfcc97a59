// SPDX-License-Identifier: MIT
/* Trying the library in a child, where its crash does no harm. */
#include <dlfcn.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "transport/smem/object.h"
#include "base/await.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/stdfd.h"

#define DRIVER_LIBRARY "libascend_hal.so"

/* It comes through a pipe, since the program may reap the child itself or ignore SIGCHLD. */
struct report {
	int signal, error;
	char why[1024];
};

static int report_fd; /* only in the child */

/* The parent kills us. At an exit, valgrind would report all that the library still holds. */
static _Noreturn void send_report(const struct report *report)
{
	if (write(report_fd, report, sizeof(*report)) < 0)
		_exit(1);
	for (;;)
		pause();
}

/* So that there is no core file, no line in the kernel's log, and no handler of the program's. */
static void crashed(int number)
{
	send_report(&(struct report){ .signal = number });
}

/* All signals are blocked. */
static _Noreturn void be_child(struct smem_object *object, int fd)
{
	static const int fatal[] = { SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP };
	struct report report = { 0 };
	sigset_t caught;
	int null;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	prctl(PR_SET_NAME, "shmbell-trial");
	shmbell_set_log(NULL, NULL, 0);
	report_fd = fd;
	null = open("/dev/null", O_WRONLY | O_CLOEXEC);
	if (null >= 0) {
		dup2(null, STDOUT_FILENO);
		dup2(null, STDERR_FILENO);
	}
	sigemptyset(&caught);
	for (size_t i = 0; i < ARRAY_SIZE(fatal); i++) {
		sigaction(fatal[i], &(struct sigaction){ .sa_handler = crashed }, NULL);
		sigaddset(&caught, fatal[i]);
	}
	pthread_sigmask(SIG_UNBLOCK, &caught, NULL);

	report.error = smem_object_connect(object) ?: smem_object_create(object);
	snprintf(report.why, sizeof(report.why), "%s", shmbell_last_error());
	send_report(&report);
}

static int judge(const struct smem_object *object, int fd, pid_t child)
{
	struct report report;

	if (read(fd, &report, sizeof(report)) != sizeof(report))
		return fail(ENODEV, "%s ended the child process in which it was tried",
			    smem_spec.file);
	kill(child, SIGKILL);
	if (report.signal)
		return fail(ENODEV,
			    "%s crashed (signal %d) when it was tried on device %d in a child "
			    "process, as it does where there is no NPU",
			    smem_spec.file, report.signal, object->device);
	if (report.error)
		return fail(ENODEV, "%s cannot use device %d, when tried in a child process: %.*s",
			    smem_spec.file, object->device, (int)sizeof(report.why), report.why);
	return 0;
}

static int try_in_child(struct smem_object *object, int64_t deadline, int64_t timeout_ns)
{
	sigset_t all, old;
	int ends[2], ret;
	pid_t child;

	stdfd_reserve();
	ret = pipe2(ends, O_CLOEXEC);
	stdfd_release();
	if (ret)
		return fail_errno("make a pipe");
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	child = fork();
	if (!child)
		be_child(object, ends[1]);
	/* Callers take -EAGAIN to mean "would wait". */
	ret = child > 0 ? 0 :
			  fail(errno == EAGAIN ? ENOMEM : errno, "cannot fork to try %s: %s",
			       smem_spec.file, text_errno(errno).s);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	close(ends[1]);

	if (!ret && fd_await(ends[0], POLLIN, deadline)) {
		ret = judge(object, ends[0], child);
	} else if (!ret) {
		kill(child, SIGKILL);
		ret = fail(ETIMEDOUT, "timed out after %s trying %s in a child process",
			   text_time(timeout_ns).s, smem_spec.file);
	}
	while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR)
		;
	close(ends[0]);
	return ret;
}

/* Then there is an NPU, and a forked child could not use it. */
static bool driver_is_loaded(void)
{
	void *driver = dlopen(DRIVER_LIBRARY, RTLD_LAZY | RTLD_NOLOAD);

	if (driver)
		dlclose(driver);
	dlerror();
	return driver;
}

/* Gives a socket that is bound but does not listen, which keeps the port free for the store. */
static int reserve_port(char url[SMEM_URL_BYTES])
{
	struct sockaddr_in where = { AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	int fd = private_fd(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)), on = 1;
	/* This sends nothing. A bind works even with the interface down, and the child would hang. */
	int ret = fd < 0 || connect(fd, (void *)&where, sizeof(where)) ? -errno : 0;
	socklen_t bytes = sizeof(where);

	private_close(&fd);
	if (ret)
		return ret;
	fd = private_fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ||
	    bind(fd, (void *)&where, bytes) || getsockname(fd, (void *)&where, &bytes)) {
		ret = -errno;
		private_close(&fd);
		return ret;
	}
	snprintf(url, SMEM_URL_BYTES, "tcp://127.0.0.1:%d", ntohs(where.sin_port));
	return fd;
}

int smem_trial(const struct smem_object *object, int64_t deadline, int64_t timeout_ns)
{
	/* The library stays loaded, so the address tells it from another. */
	static typeof(*object->api->smem_shm_create) *passed;
	struct smem_object small = {
		.api = object->api, .ranks = 1, .device = object->device, .bytes = SMEM_SIZE_UNIT
	};
	int port, ret;

	if (passed == object->api->smem_shm_create || driver_is_loaded())
		return 0;
	port = reserve_port(small.url);
	if (port < 0)
		return fail(-port, "cannot try %s, whose store needs the loopback interface: %s",
			    smem_spec.file, text_errno(-port).s);
	ret = try_in_child(&small, deadline, timeout_ns);
	private_close(&port);
	if (!ret)
		passed = object->api->smem_shm_create;
	return ret;
}
