// SPDX-License-Identifier: MIT
/* Descriptors from one rank to another. */
#include <linux/io_uring.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "raw.h"

PAIR_FIXTURE

static int send_key(int fd, uint32_t rank, uint32_t generation, uint64_t key)
{
	struct shmbell_ioc_parcel arg = parcel_arg(rank, device, 1);

	arg.generation = generation;
	arg.key = key;
	return call(fd, SHMBELL_IOC_SEND_PARCEL, &arg);
}

static int64_t receive_key(int fd, uint32_t rank)
{
	struct shmbell_ioc_parcel arg;
	int err = receive_fds(fd, rank, &arg);

	if (err)
		return err;
	close(arg.fds[0]);
	return (int64_t)arg.key;
}

/* Send the only writing end of a pipe. Return the other, which hangs up once the parcel is gone. */
static int send_witness(int fd, uint32_t rank)
{
	int ends[2];

	if (pipe(ends) || send_fds(fd, rank, ends[1], 1))
		abort();
	close(ends[1]);
	return ends[0];
}

static int next_descriptor(void)
{
	int fd = dup(device);

	close(fd);
	return fd;
}

static int limit_descriptors(rlim_t count)
{
	struct rlimit limit;

	getrlimit(RLIMIT_NOFILE, &limit);
	limit.rlim_cur = count;
	return setrlimit(RLIMIT_NOFILE, &limit);
}

TEST_F(pair, carry_the_files_and_outlive_their_sender)
{
	struct shmbell_ioc_parcel arg = parcel_arg(1, device, SHMBELL_PARCEL_FDS);
	int ends[2];
	char byte;

	ASSERT_TRUE(info().features & SHMBELL_INFO_PARCELS);
	OK(pipe(ends));
	arg.key = UINT64_MAX - 1;
	arg.fds[0] = open("/", O_PATH);
	arg.fds[SHMBELL_PARCEL_FDS - 1] = ends[1];
	OK(call(self->fd[0], SHMBELL_IOC_SEND_PARCEL, &arg));
	close(ends[1]);
	close(self->fd[0]);

	OK(receive_fds(self->fd[1], 0, &arg));
	SAME(UINT64_MAX - 1, arg.key);
	SAME(1, arg.generation);
	SAME(SHMBELL_PARCEL_FDS, arg.count);
	for (int i = 0; i < SHMBELL_PARCEL_FDS; i++)
		SAME(FD_CLOEXEC, fcntl(arg.fds[i], F_GETFD));
	SAME(1, write(arg.fds[SHMBELL_PARCEL_FDS - 1], "x", 1));
	SAME(1, read(ends[0], &byte, 1));
	close(arg.fds[SHMBELL_PARCEL_FDS - 1]);
	SAME(POLLHUP, poll_in(ends[0], 0));
	SAME(-EAGAIN, receive_fds(self->fd[1], 0, &arg));
}

TEST_F(pair, keep_their_order_for_each_sender_and_across_its_generations)
{
	struct shmbell_ioc_parcel arg;

	OK(send_key(self->fd[1], 1, 1, 7));
	OK(send_key(self->fd[0], 1, 1, 1));
	close(self->fd[0]);
	OK(self->fd[0] = join(0));
	OK(send_key(self->fd[0], 1, 1, 2));

	SAME(-EAGAIN, receive_key(self->fd[1], 2));
	for (uint32_t generation = 1; generation <= 2; generation++) {
		OK(receive_fds(self->fd[1], 0, &arg));
		SAME(generation, arg.key);
		SAME(generation, arg.generation);
		SAME(-1, arg.fds[1]);
	}
	SAME(7, receive_key(self->fd[1], 1));
}

TEST_F(pair, go_with_their_receiver_and_never_reach_its_successor)
{
	int witness = send_witness(self->fd[0], 1), successor;

	SAME(0, poll_in(witness, 0));
	OK(leave(self->fd[1]));
	SAME(POLLHUP, poll_in(witness, 0));
	SAME(-ESRCH, send_key(self->fd[0], 1, 1, 0));
	SAME(-ESRCH, send_key(self->fd[0], 1, 2, 0));
	SAME(-ESRCH, send_key(self->fd[0], 2, 1, 0));

	OK(successor = join(1));
	SAME(-ESRCH, send_key(self->fd[0], 1, 1, 0));
	OK(send_key(self->fd[0], 1, 2, 5));
	SAME(-ESHUTDOWN, receive_key(self->fd[1], 0));
	SAME(5, receive_key(successor, 0));
	SAME(-EAGAIN, receive_key(successor, 0));
}

TEST_F(pair, refuse_bad_arguments_and_keep_nothing)
{
	struct shmbell_ioc_parcel arg;
	int ends[2];

	SAME(-EINVAL, send_fds(self->fd[0], 1, device, 0));
	SAME(-EINVAL, send_fds(self->fd[0], 1, device, SHMBELL_PARCEL_FDS + 1));
	SAME(-EINVAL, send_fds(self->fd[0], RANKS, device, 1));
	SAME(-EINVAL, send_key(self->fd[0], 1, 1U << 30 | 1, 0));
	SAME(-EINVAL, receive_fds(self->fd[1], RANKS, &arg));
	arg = parcel_arg(1, device, 1);
	arg.pad = 1;
	SAME(-EINVAL, call(self->fd[0], SHMBELL_IOC_SEND_PARCEL, &arg));
	SAME(-EINVAL, call(self->fd[0], SHMBELL_IOC_RECEIVE_PARCEL, &arg));

	OK(pipe(ends));
	arg = parcel_arg(1, ends[1], 3);
	arg.fds[2] = -1;
	SAME(-EBADF, call(self->fd[0], SHMBELL_IOC_SEND_PARCEL, &arg));
	close(ends[1]);
	SAME(POLLHUP, poll_in(ends[0], 0));
	SAME(-EAGAIN, receive_fds(self->fd[1], 0, &arg));
}

TEST_F(pair, are_bounded_for_each_pair)
{
	for (int key = 0; key < SHMBELL_MAX_PARCELS; key++)
		OK(send_key(self->fd[0], 1, 1, key));
	SAME(-EAGAIN, send_key(self->fd[0], 1, 1, 0));
	OK(send_key(self->fd[0], 0, 1, 0));
	OK(send_key(self->fd[1], 1, 1, 0));
	SAME(0, receive_key(self->fd[1], 0));
	OK(send_key(self->fd[0], 1, 1, 0));
}

TEST_F(pair, are_bounded_for_each_user)
{
	OK(limit_descriptors(33));
	become(1000, 1000, 1000);
	OK(send_fds(self->fd[0], 1, device, 1));
	OK(send_fds(self->fd[0], 1, device, 16));
	OK(send_fds(self->fd[1], 0, device, 16));
	SAME(-ETOOMANYREFS, send_fds(self->fd[0], 0, device, 1));
	SAME(0, receive_key(self->fd[1], 0));
	OK(send_fds(self->fd[0], 0, device, 1));
	OK(leave(self->fd[1]));
	OK(send_fds(self->fd[0], 0, device, 16));

	become(1001, 1001, 1001);
	OK(send_fds(self->fd[0], 0, device, 16));
	become(0, 0, 0);
	for (int i = 0; i < 3; i++)
		OK(send_fds(self->fd[0], 0, device, 16));
}

/* Closing any descriptor of a file would drop the process's record lock on it. */
TEST_F(pair, stay_untouched_if_they_cannot_be_delivered)
{
	struct shmbell_ioc_parcel *sealed = map_scratch(), arg;
	int file = memfd_create("locked", 0), lowest_free = next_descriptor();
	struct flock lock = { .l_type = F_WRLCK };

	OK(fcntl(file, F_SETLK, &lock));
	OK(send_fds(self->fd[0], 1, file, 3));
	OK(send_key(self->fd[0], 1, 1, 9));
	*sealed = parcel_arg(0, -1, 0);
	OK(mprotect(sealed, sizeof(*sealed), PROT_READ));
	SAME(-EFAULT, call(self->fd[1], SHMBELL_IOC_RECEIVE_PARCEL, sealed));
	OK(limit_descriptors(lowest_free + 2));
	SAME(-EMFILE, receive_fds(self->fd[1], 0, &arg));
	SAME(lowest_free, next_descriptor());
	OK(fcntl(file, F_OFD_GETLK, &lock));
	SAME(F_WRLCK, lock.l_type);

	OK(limit_descriptors(lowest_free + 4));
	OK(receive_fds(self->fd[1], 0, &arg));
	SAME(3, arg.count);
	SAME(9, receive_key(self->fd[1], 0));
}

#define KEYS 2000

static _Atomic int arrivals[KEYS], arrived, disorders;

static void *drain(void *fd)
{
	for (int64_t last = -1; arrived < KEYS; sched_yield()) {
		int64_t key = receive_key(*(int *)fd, 0);

		if (key < 0)
			continue;
		disorders += key <= last;
		last = key;
		arrivals[key]++;
		arrived++;
	}
	return NULL;
}

TEST_F(pair, reach_exactly_one_of_two_threads)
{
	pthread_t threads[2];

	for (int i = 0; i < 2; i++)
		SAME(0, pthread_create(&threads[i], NULL, drain, &self->fd[1]));
	for (int key = 0; key < KEYS; key++)
		UNTIL(send_key(self->fd[0], 1, 1, key) != -EAGAIN);
	for (int i = 0; i < 2; i++)
		SAME(0, pthread_join(threads[i], NULL));
	SAME(0, disorders);
	for (int key = 0; key < KEYS; key++)
		SAME(1, arrivals[key]);
}

/* Each of these gives a file that refers to the rank, or -1. */
static int itself(int rank)
{
	return rank;
}

/* The socket also holds itself, so only the collector of sockets can free it. */
static int in_socket(int rank)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(2 * sizeof(int))];
	} control = { .header = { CMSG_LEN(2 * sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
	struct msghdr message = { .msg_control = &control, .msg_controllen = sizeof(control) };
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_DGRAM, 0, ends))
		return -1;
	memcpy(CMSG_DATA(&control.header), (int[]){ rank, ends[1] }, 2 * sizeof(int));
	return sendmsg(ends[0], &message, 0) ? -1 : ends[1];
}

static int in_epoll(int rank)
{
	struct epoll_event event = { .events = EPOLLIN };
	int epoll = epoll_create1(0);

	return epoll_ctl(epoll, EPOLL_CTL_ADD, rank, &event) ? -1 : epoll;
}

static int in_uring(int rank)
{
	struct io_uring_params params = { 0 };
	int uring = (int)syscall(SYS_io_uring_setup, 1, &params);

	return syscall(SYS_io_uring_register, uring, IORING_REGISTER_FILES, &rank, 1) ? -1 : uring;
}

FIXTURE(cycle){};

FIXTURE_VARIANT(cycle)
{
	int (*wrap)(int rank);
};

#define THROUGH(function)                    \
	FIXTURE_VARIANT_ADD(cycle, function) \
	{                                    \
		function                     \
	}

THROUGH(itself);
THROUGH(in_socket);
THROUGH(in_epoll);
THROUGH(in_uring);

FIXTURE_SETUP(cycle)
{
}

FIXTURE_TEARDOWN(cycle)
{
}

TEST_F(cycle, does_not_survive_a_kill)
{
	pid_t pid;

	IN_CHILD(pid)
	{
		int fd[2] = { join(0), join(1) };

		OK(reserve(fd[0], 0, MIB));
		for (int to = 0; to < 2; to++) {
			OK(send_fds(fd[0], to, variant->wrap(fd[0]), 1));
			OK(send_fds(fd[0], to, variant->wrap(fd[1]), 1));
		}
		kill(getpid(), SIGKILL);
	}
	SAME(SIGKILL, reap(pid));
	/* Closing a socket starts their collector. */
	UNTIL(!close(socket(AF_UNIX, SOCK_DGRAM, 0)) && !info().used_bytes);
	SAME(0, info().used_regions);
}

TEST_HARNESS_MAIN
