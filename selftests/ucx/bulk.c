// SPDX-License-Identifier: MIT
/*
 * Long messages from and to registered and borrowed buffers. This program stands between UCX and its
 * sockets. So it can count the bytes that the kernel takes from a buffer or gives to it, which nobody
 * has copied, and halt a rank at any point of a transfer. newest.sh runs it on a UCX that puts.
 */
#include "vendor/ucp.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <shmbell/access.h>
#include <shmbell/loan.h>
#include <shmbell/request.h>

#include "support/frame.h"

#define BYTES (24 * MIB) /* more than the sockets hold */
#define CALL_BYTES MIB /* the most that one system call moves here */
#define SOME MIB
#define EXPORTED __attribute__((visibility("default")))

enum {
	WARM = 1,
	VERDICT,
	FIRST,
	SECOND_TAG
};
enum {
	HALT_SIGNAL,
	KIND,
	HALTED_AT
}; /* on the board */
enum kind {
	PRIVATE,
	REGISTERED,
	BORROWED,
	FRAME
};

static _Atomic uintptr_t watched;
static _Atomic size_t uncopied; /* bytes of the watched buffer */
static _Atomic int64_t bytes_to_halt, calls_to_halt; /* 0: no halt is planned */
static _Atomic bool halts_after_put;
static _Atomic int put_socket;

__attribute__((constructor)) static void use_tcp(void)
{
	setenv("SHMBELL_MACHINE_RANKS", "1", 1);
	setenv("UCX_TLS", "tcp", 1);
	setenv("UCX_NET_DEVICES", "lo", 1);
}

static bool is_watched(const void *data)
{
	return watched && (uintptr_t)data - watched < BYTES;
}

static void watch(const void *data)
{
	watched = (uintptr_t)data;
	uncopied = 0;
}

static bool runs_out(_Atomic int64_t *fuse, int64_t step)
{
	if (!*fuse || atomic_fetch_sub(fuse, step) > step)
		return false;
	*fuse = 0;
	return true;
}

static void halt(void)
{
	board->value[HALTED_AT] = (int64_t)uncopied + 1;
	raise((int)board->value[HALT_SIGNAL]);
}

static ssize_t moved(ssize_t bytes, ssize_t of_watched)
{
	if (bytes < 0 && errno == EFAULT)
		FAIL("UCX has used a buffer that was the caller's again");
	if (bytes <= 0)
		return bytes;
	uncopied += of_watched > 0 ? (size_t)of_watched : 0;
	if (runs_out(&bytes_to_halt, bytes) || runs_out(&calls_to_halt, 1))
		halt();
	return bytes;
}

EXPORTED ssize_t recv(int fd, void *data, size_t most, int flags)
{
	ssize_t bytes = syscall(SYS_recvfrom, fd, data, most < CALL_BYTES ? most : CALL_BYTES,
				flags, NULL, NULL);

	return moved(bytes, is_watched(data) ? bytes : 0);
}

/* What goes to another socket after a whole put says that the message is there. */
static void before_sending(int fd)
{
	if (uncopied == BYTES && fd != put_socket && atomic_exchange(&halts_after_put, false))
		halt();
}

EXPORTED ssize_t send(int fd, const void *data, size_t bytes, int flags)
{
	before_sending(fd);
	return moved(syscall(SYS_sendto, fd, data, bytes, flags, NULL, 0), 0);
}

/* A put is UCX's headers, and then the data. */
EXPORTED ssize_t sendmsg(int fd, const struct msghdr *given, int flags)
{
	size_t count = given->msg_iovlen, before = 0;
	struct msghdr message = *given;
	struct iovec iov[8];
	ssize_t bytes;

	before_sending(fd);
	if (!count || count > ARRAY_SIZE(iov) || !is_watched(given->msg_iov[count - 1].iov_base))
		return moved(syscall(SYS_sendmsg, fd, given, flags), 0);
	put_socket = fd;
	message.msg_iov = memcpy(iov, given->msg_iov, count * sizeof(*iov));
	for (size_t i = 0; i + 1 < count; i++)
		before += iov[i].iov_len;
	if (iov[count - 1].iov_len > CALL_BYTES)
		iov[count - 1].iov_len = CALL_BYTES;
	bytes = syscall(SYS_sendmsg, fd, &message, flags);
	return moved(bytes, bytes - (ssize_t)before);
}

/* Only after a join, which loads UCX. */
static bool ucx_puts(void)
{
	unsigned int major, minor, release;
	struct shmbell_vendor *vendor;
	const struct ucp_table *ucp;

	OK(shmbell_vendor_open(&ucp_spec, NULL, &vendor));
	ucp = shmbell_vendor_table(vendor);
	ucp->ucp_get_version(&major, &minor, &release);
	shmbell_vendor_close(vendor);
	return minor >= 20;
}

static char *buffer_of(struct shmbell_group *g, enum kind kind)
{
	void *data;

	if (kind >= BORROWED) {
		OK(shmbell_borrow(g, BYTES, &data, PATIENCE));
		return data;
	}
	data = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(data != MAP_FAILED);
	if (kind == REGISTERED)
		OK(shmbell_register(g, data, BYTES));
	return data;
}

/* It is the caller's again: spoil it, and have any use of it noticed. */
static void reclaim(char *data)
{
	memset(data, 0x5a, BYTES);
	SYS(mprotect(data, BYTES, PROT_NONE));
}

static int send_from(struct shmbell_group *g, int to, char *data, uint64_t tag, size_t bytes,
		     int64_t timeout)
{
	pattern_fill(data, bytes, tag);
	watch(data);
	return shmbell_send(g, to, tag, data, bytes, timeout);
}

/* The next message must be the one with @tag. */
static void receive_into(struct shmbell_group *g, shmbell_peer from, char *data, uint64_t tag,
			 size_t bytes)
{
	struct shmbell_status status;

	watch(data);
	OK(shmbell_recv(g, from, SHMBELL_ANY_TAG, data, BYTES, &status, PATIENCE));
	CHECK_EQ(status.tag, tag);
	CHECK_EQ(status.bytes, bytes);
	CHECK(pattern_holds(data, bytes, tag));
}

/* Exchange messages until one is put, which shows that the sender is connected to the sink. */
static void warm_up(struct shmbell_group *g, int peer, bool sends)
{
	int64_t deadline = now() + PATIENCE;
	char *data = buffer_of(g, REGISTERED);
	bool warm = false;

	while (!warm) {
		CHECK_LE(now(), deadline);
		if (sends) {
			OK(send_from(g, peer, data, WARM, SOME, PATIENCE));
			warm = uncopied == SOME || !ucx_puts();
			OK(shmbell_send(g, peer, VERDICT, &warm, sizeof(warm), PATIENCE));
		} else {
			receive_into(g, peer, data, WARM, SOME);
			OK(shmbell_recv(g, peer, VERDICT, &warm, sizeof(warm), NULL, PATIENCE));
		}
	}
	watch(NULL);
	OK(shmbell_unregister(g, data));
	SYS(munmap(data, BYTES));
}

/* UCX reads a put's header into a buffer of its own, and with it the start of the data. */
static void was_put(bool wanted, bool received)
{
	if (!wanted || !ucx_puts())
		CHECK_EQ(uncopied, 0);
	else if (received)
		CHECK_GE(uncopied, BYTES - 128 * KIB);
	else
		CHECK_EQ(uncopied, BYTES);
}

static char *frame_of_own(struct shmbell_group *g)
{
	char *data = buffer_of(g, BORROWED);
	const void *frame;

	pattern_fill(data, BYTES, FIRST);
	GIVES(1, shmbell_publish(g, 1, FIRST, data, BYTES, PATIENCE));
	OK(shmbell_take(g, 1, &frame, NULL, NULL, PATIENCE));
	return (char *)frame;
}

static void send_one(struct shmbell_group *g)
{
	enum kind kind = (enum kind)(board->value[KIND] % 4);
	char *data = kind == FRAME ? frame_of_own(g) : buffer_of(g, kind);

	if (kind != FRAME)
		pattern_fill(data, BYTES, FIRST);
	warm_up(g, 0, true);
	await(1);
	watch(data);
	OK(shmbell_send(g, 0, FIRST, data, BYTES, PATIENCE));
	was_put(board->value[KIND], false);
}

static void pass_one(enum kind sender, enum kind receiver)
{
	struct shmbell_group *g = JOIN(0, 2);
	char *data = buffer_of(g, receiver);
	struct shmbell_request *request;
	pid_t pid;

	board->value[KIND] = sender + 4 * receiver;
	pid = SPAWN(send_one, 1, 2);
	warm_up(g, 1, false);
	watch(data);
	OK(shmbell_irecv(g, 1, FIRST, UINT64_MAX, data, BYTES, &request));
	reach(1);
	OK(shmbell_request_wait(g, &request, NULL, PATIENCE));
	CHECK(pattern_holds(data, BYTES, FIRST));
	was_put(sender || receiver, true);
	reap(pid);
}

CASE(private_buffers_are_copied, 0)
{
	pass_one(PRIVATE, PRIVATE);
}

CASE(a_registered_buffer_is_sent_without_a_copy, 0)
{
	pass_one(REGISTERED, PRIVATE);
}

CASE(a_registered_buffer_is_filled_without_a_copy, 0)
{
	pass_one(PRIVATE, REGISTERED);
}

CASE(a_borrowed_buffer_is_sent_without_a_copy, LOANS)
{
	pass_one(BORROWED, PRIVATE);
}

CASE(a_borrowed_buffer_is_filled_without_a_copy, LOANS)
{
	pass_one(PRIVATE, BORROWED);
}

CASE(a_frame_is_sent_without_a_copy, LOANS)
{
	pass_one(FRAME, PRIVATE);
}

static void send_three_short(struct shmbell_group *g)
{
	char *data = buffer_of(g, REGISTERED);

	warm_up(g, 0, true);
	for (int i = 1; i <= 3; i++) {
		OK(send_from(g, 0, data, FIRST + i, SOME, PATIENCE));
		CHECK_EQ(uncopied, ucx_puts() ? SOME : 0);
		reach(2 * i - 1);
		await(2 * i);
	}
}

CASE(the_store_takes_a_put_for_a_receive_that_cannot, 0)
{
	struct shmbell_group *g = JOIN(0, 2);
	pid_t pid = SPAWN(send_three_short, 1, 2);
	char *data = buffer_of(g, PRIVATE);

	warm_up(g, 1, false);
	receive_into(g, SHMBELL_ANY_RANK, data, FIRST + 1, SOME);
	await(1);
	reach(2);
	EVENTUALLY(!shmbell_recv(g, 1, FIRST + 2, data, SOME, NULL, 0));
	CHECK(pattern_holds(data, SOME, FIRST + 2));
	await(3);
	reach(4);
	EVENTUALLY((shmbell_progress(g), board->step == 5));
	receive_into(g, 1, data, FIRST + 3, SOME);
	reach(6);
	reap(pid);
}

static void cancel(struct shmbell_group *g, struct shmbell_request *request)
{
	OK(shmbell_request_cancel(g, request));
	GIVES(-ECANCELED, shmbell_request_wait(g, &request, NULL, 0));
}

static void plan_halt(void)
{
	bytes_to_halt = 2 * MIB;
}

/* Make progress until the other rank has halted, and check that a put was under way. */
static void until_halted(struct shmbell_group *g, pid_t pid)
{
	EVENTUALLY((shmbell_progress(g), board->value[HALTED_AT]));
	CHECK_EQ(board->value[HALTED_AT] > 1, ucx_puts());
	EVENTUALLY(mentions(proc_field(text("/proc/%d/status", pid), "State"), "stopped"));
}

static void receive_after_halt(struct shmbell_group *g)
{
	char *data = buffer_of(g, REGISTERED);
	struct shmbell_request *request;
	struct shmbell_status status;

	warm_up(g, 0, false);
	watch(data);
	plan_halt();
	OK(shmbell_irecv(g, 0, 0, 0, data, BYTES, &request));
	reach(1);
	OK(shmbell_request_wait(g, &request, &status, PATIENCE));
	CHECK_EQ(status.tag, SECOND_TAG);
	CHECK(pattern_holds(data, status.bytes, SECOND_TAG));
	warm_up(g, 0, false);
}

static void give_up_send(bool cancels)
{
	struct shmbell_group *g = JOIN(0, 2);
	char *data = buffer_of(g, REGISTERED);
	struct shmbell_request *request;
	pid_t pid;

	board->value[HALT_SIGNAL] = SIGSTOP;
	pid = SPAWN(receive_after_halt, 1, 2);
	warm_up(g, 1, true);
	await(1);
	if (cancels) {
		pattern_fill(data, BYTES, FIRST);
		OK(shmbell_isend(g, 1, FIRST, data, BYTES, &request));
		until_halted(g, pid);
		cancel(g, request);
	} else {
		GIVES(-ETIMEDOUT, send_from(g, 1, data, FIRST, BYTES, SECOND));
		until_halted(g, pid);
	}
	reclaim(data);
	continue_rank(pid);
	OK(put(g, 1, SECOND_TAG, LARGE));
	warm_up(g, 1, true);
	reap(pid);
}

CASE(a_send_that_times_out_is_not_delivered_and_frees_its_buffer, 0)
{
	give_up_send(false);
}

CASE(a_send_that_is_cancelled_is_not_delivered_and_frees_its_buffer, 0)
{
	give_up_send(true);
}

static void send_with_halt(struct shmbell_group *g)
{
	char *data = buffer_of(g, REGISTERED);

	warm_up(g, 0, true);
	pattern_fill(data, BYTES, FIRST);
	await(1);
	watch(data);
	if (board->value[KIND])
		halts_after_put = true;
	else
		plan_halt();
	OK(shmbell_send(g, 0, FIRST, data, BYTES, PATIENCE));
	reclaim(data);
	warm_up(g, 0, true);
}

static void give_up_receive(struct shmbell_group *g, bool cancels)
{
	char *data = buffer_of(g, REGISTERED), *other = buffer_of(g, PRIVATE);
	struct shmbell_request *request;
	pid_t pid;

	board->value[HALT_SIGNAL] = SIGSTOP;
	pid = SPAWN(send_with_halt, 1, 2);
	warm_up(g, 1, false);
	if (cancels) {
		OK(shmbell_irecv(g, 1, FIRST, UINT64_MAX, data, BYTES, &request));
		reach(1);
		until_halted(g, pid);
		cancel(g, request);
	} else {
		reach(1);
		GIVES(-ETIMEDOUT, shmbell_recv(g, 1, FIRST, data, BYTES, NULL, SECOND));
		until_halted(g, pid);
	}
	reclaim(data);
	continue_rank(pid);
	receive_into(g, 1, other, FIRST, BYTES);
	warm_up(g, 1, false);
	reap(pid);
}

CASE(a_receive_that_times_out_keeps_the_message_and_frees_its_buffer, 0)
{
	give_up_receive(JOIN(0, 2), false);
}

CASE(a_receive_that_is_cancelled_keeps_the_message_and_frees_its_buffer, 0)
{
	give_up_receive(JOIN(0, 2), true);
}

/* The sender stops just as it says that all is there, so it sends nothing again. */
CASE(a_message_that_was_put_outlasts_its_receive, 0)
{
	struct shmbell_group *g = JOIN(0, 2);

	REQUIRE(ucx_puts(), "this UCX is older than 1.20");
	board->value[KIND] = true;
	give_up_receive(g, true);
}

static void warm_up_as_sender(struct shmbell_group *g)
{
	warm_up(g, 0, true);
}

static void warm_up_as_receiver(struct shmbell_group *g)
{
	warm_up(g, 0, false);
}

static void kill_in_transfer(bool sender)
{
	struct shmbell_group *g = JOIN(0, 2);
	char *data = buffer_of(g, REGISTERED);
	pid_t pid;

	board->value[HALT_SIGNAL] = SIGKILL;
	pid = SPAWN(sender ? send_with_halt : receive_after_halt, 1, 2);
	warm_up(g, 1, !sender);
	if (sender) {
		reach(1);
		GIVES(-ECONNRESET, shmbell_recv(g, 1, FIRST, data, BYTES, NULL, PATIENCE));
	} else {
		await(1);
		GIVES(-ECONNRESET, send_from(g, 1, data, FIRST, BYTES, PATIENCE));
	}
	reclaim(data);
	CHECK_EQ(board->value[HALTED_AT] > 1, ucx_puts());
	reap_killed(pid);
	pid = SPAWN(sender ? warm_up_as_sender : warm_up_as_receiver, 1, 2);
	warm_up(g, 1, !sender);
	reap(pid);
}

CASE(a_sender_is_killed_in_a_transfer, 0)
{
	kill_in_transfer(true);
}

CASE(a_receiver_is_killed_in_a_transfer, 0)
{
	kill_in_transfer(false);
}

static int echo(struct shmbell_group *g, shmbell_peer peer, char *data)
{
	int ret = shmbell_recv(g, peer, FIRST, data, SOME, NULL, PATIENCE);

	CHECK(ret || pattern_holds(data, SOME, FIRST));
	return ret ?: shmbell_send(g, peer, FIRST, data, SOME, PATIENCE);
}

static void echo_until_halt(struct shmbell_group *g)
{
	char *data = buffer_of(g, REGISTERED);

	OK(shmbell_recv(g, 0, WARM, NULL, 0, NULL, PATIENCE));
	calls_to_halt = board->value[KIND];
	OK(send_from(g, 0, data, FIRST, SOME, PATIENCE));
	for (;;)
		OK(echo(g, 0, data));
}

/* From the first invitation, through the making of connections both ways, to the first puts. */
CASE(a_peer_is_killed_at_any_step, 0)
{
	struct shmbell_group *g = JOIN(0, 2);
	char *data = buffer_of(g, REGISTERED);
	int ret;

	board->value[HALT_SIGNAL] = SIGKILL;
	for (int calls = 1; calls < 80; calls += ucx_puts() ? 5 : 16) {
		pid_t pid;

		board->value[KIND] = calls;
		pid = SPAWN(echo_until_halt, 1, 2);
		OK(shmbell_send(g, 1, WARM, NULL, 0, PATIENCE));
		while (!(ret = echo(g, 1, data)))
			;
		GIVES(-ECONNRESET, ret);
		reap_killed(pid);
		while (recv_nothing(g, SHMBELL_ANY_RANK, 0) != -EAGAIN)
			;
	}
}

#define TRIES 150
#define LAST_TAG 1000

/* Each message that was sent is on the board, under its rank. */
static void send_impatiently(struct shmbell_group *g, int rank)
{
	char *data = buffer_of(g, REGISTERED);
	uint64_t seed = (uint64_t)rank;

	for (uint64_t tag = 1; tag <= TRIES; tag++) {
		int ret = send_from(g, 0, data, tag, SOME, 1 + random_below(&seed, 8 * MS));

		memset(data, 0x5a, SOME);
		if (ret)
			GIVES(-ETIMEDOUT, ret);
		else
			board->value[rank] += (int64_t)(tag * tag);
	}
	OK(shmbell_send(g, 0, LAST_TAG, NULL, 0, PATIENCE));
	await(1);
}

static void receive_impatiently(struct shmbell_group *g)
{
	int64_t sums[3] = { 0 }, deadline = now() + PATIENCE;
	char *data = buffer_of(g, REGISTERED);
	struct shmbell_status status;
	uint64_t seed = 0;

	for (int turn = 0, ended = 0; ended < 2; turn++) {
		int ret = shmbell_recv(g, 1 + turn % 2, SHMBELL_ANY_TAG, data, SOME, &status,
				       1 + random_below(&seed, 2 * MS));

		CHECK_LE(now(), deadline);
		if (ret) {
			GIVES(-ETIMEDOUT, ret);
		} else if (status.tag == LAST_TAG) {
			ended++;
		} else {
			CHECK(pattern_holds(data, SOME, status.tag));
			sums[status.rank] += (int64_t)(status.tag * status.tag);
		}
		memset(data, 0x5a, SOME);
	}
	CHECK_EQ(sums[1], board->value[1]);
	CHECK_EQ(sums[2], board->value[2]);
	reach(1);
}

static void be_impatient(struct shmbell_group *g)
{
	int rank = shmbell_rank(g);

	if (rank) {
		warm_up(g, 0, true);
		send_impatiently(g, rank);
	} else {
		warm_up(g, 1, false);
		warm_up(g, 2, false);
		receive_impatiently(g);
	}
}

CASE(just_what_was_sent_arrives_while_all_give_up_at_random, 0)
{
	ON_ALL_RANKS(be_impatient, 3);
}

static void send_after_each_registration(struct shmbell_group *g)
{
	char *data = buffer_of(g, PRIVATE);

	warm_up(g, 0, true);
	OK(shmbell_register(g, data, 1));
	OK(shmbell_register(g, data, BYTES));
	OK(shmbell_unregister(g, data + 1));
	OK(send_from(g, 0, data, FIRST, SOME, PATIENCE));
	CHECK_EQ(uncopied, ucx_puts() ? SOME : 0);
	OK(shmbell_register(g, data, BYTES));
	OK(shmbell_unregister(g, data));
	OK(send_from(g, 0, data, SECOND_TAG, SOME, PATIENCE));
	CHECK_EQ(uncopied, 0);
	OK(shmbell_unregister(g, data));
}

CASE(a_registration_replaces_an_earlier_one_at_its_address, 0)
{
	struct shmbell_group *g = JOIN(0, 2);
	pid_t pid = SPAWN(send_after_each_registration, 1, 2);
	char *data = buffer_of(g, PRIVATE);

	warm_up(g, 1, false);
	receive_into(g, 1, data, FIRST, SOME);
	receive_into(g, 1, data, SECOND_TAG, SOME);
	reap(pid);
}
