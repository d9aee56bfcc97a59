// SPDX-License-Identifier: MIT
/* Descriptors that travel with messages. A pipe's end of file shows that every copy is closed. */
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <shmbell/descriptor.h>
#include <shmbell/eventfd.h>
#include <shmbell/team.h>

#include "suite.h"

/* Each way in which a message travels. The last waits for its receiver. */
static const size_t sizes[] = { 0, 8, KIB, 6 * KIB, 100 * KIB, LARGE };

#define SIZES (sizeof(sizes) / sizeof(sizes[0]))
#define BOUND SHMBELL_MAX_FD_MESSAGES

static int file_named(uint64_t name)
{
	int fd = SYS(memfd_create("passing", MFD_CLOEXEC));

	CHECK_EQ(write(fd, &name, sizeof(name)), sizeof(name));
	return fd;
}

static uint64_t name_of(int fd)
{
	uint64_t name;

	CHECK_EQ(pread(fd, &name, sizeof(name), 0), sizeof(name));
	return name;
}

static int send_fds(struct shmbell_group *g, shmbell_peer to, uint64_t tag, size_t bytes,
		    const int *fds, unsigned int count, int64_t timeout)
{
	void *data = allocate(bytes + 1);
	int ret;

	pattern_fill(data, bytes, tag);
	ret = shmbell_send_fds(g, to, tag, data, bytes, fds, count, timeout);
	free(data);
	return ret;
}

/* The files' names follow from the tag. */
static int put_files(struct shmbell_group *g, shmbell_peer to, uint64_t tag, size_t bytes,
		     unsigned int count, int64_t timeout)
{
	int fds[SHMBELL_MAX_FDS], ret;

	for (unsigned int i = 0; i < count; i++)
		fds[i] = file_named(tag * SHMBELL_MAX_FDS + i);
	ret = send_fds(g, to, tag, bytes, fds, count, timeout);
	while (count)
		close(fds[--count]);
	return ret;
}

static void check_files(const int *fds, unsigned int count, uint64_t tag)
{
	for (unsigned int i = 0; i < count; i++) {
		CHECK_EQ(name_of(fds[i]), tag * SHMBELL_MAX_FDS + i);
		CHECK_EQ(fcntl(fds[i], F_GETFD), FD_CLOEXEC);
		CHECK_EQ(fcntl(fds[i], F_GETSIG), 0);
		close(fds[i]);
	}
}

static int take_files(struct shmbell_group *g, shmbell_peer from, uint64_t tag, size_t bytes,
		      unsigned int count)
{
	unsigned int got = SHMBELL_MAX_FDS;
	void *data = allocate(bytes + 1);
	struct shmbell_status status;
	int fds[SHMBELL_MAX_FDS];
	int ret = shmbell_recv_fds(g, from, tag, data, bytes, fds, &got, &status, PATIENCE);

	CHECK_EQ(got, ret ? 0 : count);
	if (!ret) {
		CHECK_EQ(status.flags, count ? SHMBELL_STATUS_DESCRIPTORS : 0);
		CHECK_EQ(status.bytes, bytes);
		CHECK(pattern_holds(data, bytes, tag));
		check_files(fds, count, tag);
	}
	free(data);
	return ret;
}

/* A receive that has no use for descriptors. */
static int take_plainly(struct shmbell_group *g, shmbell_peer from, uint64_t tag, size_t bytes)
{
	void *data = allocate(bytes + 1);
	int ret = shmbell_recv(g, from, tag, data, bytes, NULL, PATIENCE);

	CHECK(ret || pattern_holds(data, bytes, tag));
	free(data);
	return ret;
}

/* Send the only writing end of a new pipe, which must give @result. Gives the reading end. */
static int put_pipe(struct shmbell_group *g, shmbell_peer to, uint64_t tag, size_t bytes,
		    int result)
{
	int ends[2];

	SYS(pipe2(ends, O_CLOEXEC));
	GIVES(result, send_fds(g, to, tag, bytes, &ends[1], 1, result ? BRIEF : PATIENCE));
	close(ends[1]);
	return ends[0];
}

static int take_one(struct shmbell_group *g, shmbell_peer from, uint64_t tag)
{
	unsigned int count = 1;
	int fd;

	OK(shmbell_recv_fds(g, from, tag, NULL, 0, &fd, &count, NULL, PATIENCE));
	CHECK_EQ(count, 1);
	return fd;
}

static bool all_closed(int reading_end)
{
	struct pollfd end = { .fd = reading_end };

	return SYS(poll(&end, 1, 0));
}

/* Leave the process room for @room more descriptors, until breathe(). */
static struct rlimit usual_limit;
static int fillers[1024], filler_count;

static void choke(int room)
{
	struct numbers open_ones;
	struct rlimit limit;
	int highest = 0;

	list_descriptors(&open_ones);
	for (int i = 0; i < open_ones.count; i++)
		highest = open_ones.at[i] > highest ? open_ones.at[i] : highest;
	SYS(getrlimit(RLIMIT_NOFILE, &usual_limit));
	limit = (struct rlimit){ (rlim_t)(highest + 1 + room), usual_limit.rlim_max };
	SYS(setrlimit(RLIMIT_NOFILE, &limit));
	while ((fillers[filler_count] = dup(STDERR_FILENO)) >= 0)
		filler_count++;
	while (room--)
		close(fillers[--filler_count]);
}

static void breathe(void)
{
	SYS(setrlimit(RLIMIT_NOFILE, &usual_limit));
	while (filler_count)
		close(fillers[--filler_count]);
}

static void send_every_size(struct shmbell_group *g)
{
	for (size_t i = 0; i < SIZES; i++) {
		OK(put_files(g, 0, 3 * i, sizes[i], 1, PATIENCE));
		OK(put_files(g, 0, 3 * i + 1, sizes[i], 0, PATIENCE));
		OK(put_files(g, 0, 3 * i + 2, sizes[i], SHMBELL_MAX_FDS, PATIENCE));
	}
}

static const unsigned int every_count[] = { 1, 0, SHMBELL_MAX_FDS };

CASE(they_come_with_their_message_at_every_size, DESCRIPTORS)
{
	struct shmbell_group *g = JOIN(0, 2);
	int before = count_descriptors();
	pid_t peer = SPAWN(send_every_size, 1, 2);

	for (size_t tag = 0; tag < 3 * SIZES; tag++)
		OK(take_files(g, SHMBELL_ANY_RANK, tag, sizes[tag / 3], every_count[tag % 3]));
	reap(peer);
	EVENTUALLY(count_descriptors() == before);
}

CASE(stored_messages_give_theirs_in_any_order, DESCRIPTORS)
{
	struct shmbell_group *g = JOIN(0, 2);
	pid_t peer = SPAWN(send_every_size, 1, 2);

	for (size_t tag = 3 * SIZES; tag--;)
		OK(take_files(g, 1, tag, sizes[tag / 3], every_count[tag % 3]));
	reap(peer);
}

CASE(a_rank_can_send_them_to_itself, DESCRIPTORS)
{
	struct shmbell_group *g = JOIN(0, 1);

	send_every_size(g);
	for (size_t tag = 0; tag < 3 * SIZES; tag++)
		OK(take_files(g, 0, tag, sizes[tag / 3], every_count[tag % 3]));
}

static void echo_files(struct shmbell_group *g)
{
	for (uint64_t tag = 0; tag < 2000; tag++) {
		OK(take_files(g, 0, tag, 8, tag % 20 == 19));
		OK(put_files(g, 0, tag, 8, tag % 20 == 19, PATIENCE));
	}
}

CASE(a_busy_link_does_not_confuse_them, DESCRIPTORS)
{
	struct shmbell_group *g = JOIN(0, 2);
	pid_t peer = SPAWN(echo_files, 1, 2);

	for (uint64_t tag = 0; tag < 2000; tag++) {
		OK(put_files(g, 1, tag, 8, tag % 20 == 19, PATIENCE));
		OK(tag % 40 == 39 ? take_files(g, 1, tag, 8, 1) : take_plainly(g, 1, tag, 8));
	}
	reap(peer);
}

CASE(probes_and_claims_tell_of_them, DESCRIPTORS)
{
	struct shmbell_group *g = JOIN(0, 2), *peer = JOIN(1, 2);
	struct shmbell_message *message;
	struct shmbell_status status;
	unsigned int count = 2;
	int fds[3];

	OK(put_files(peer, 0, 1, 0, 3, PATIENCE));
	OK(put(peer, 0, 2, 0));
	OK(shmbell_probe(g, 1, 2, SHMBELL_WHOLE_TAG, &status, PATIENCE));
	CHECK_EQ(status.flags, 0);
	OK(shmbell_probe(g, 1, 1, SHMBELL_WHOLE_TAG, &status, PATIENCE));
	CHECK_EQ(status.flags, SHMBELL_STATUS_DESCRIPTORS);
	OK(shmbell_claim(g, 1, 1, SHMBELL_WHOLE_TAG, &message, &status, PATIENCE));
	CHECK_EQ(status.flags, SHMBELL_STATUS_DESCRIPTORS);
	GIVES(-EMSGSIZE, shmbell_recv_claimed_fds(g, &message, NULL, 0, fds, &count, NULL, 0));
	CHECK_EQ(count, 3);
	choke(2);
	GIVES(-EMFILE, shmbell_recv_claimed_fds(g, &message, NULL, 0, fds, &count, NULL, 0));
	breathe();
	count = 3;
	OK(shmbell_recv_claimed_fds(g, &message, NULL, 0, fds, &count, NULL, 0));
	CHECK(!message);
	check_files(fds, 3, 1);
}

CASE(too_little_room_consumes_nothing, DESCRIPTORS)
{
	struct shmbell_group *g = JOIN(0, 2), *peer = JOIN(1, 2);
	unsigned int count = 2;
	char data[8];
	int fds[3];

	OK(put_files(peer, 0, 1, 8, 3, PATIENCE));
	GIVES(-EMSGSIZE, shmbell_recv_fds(g, 1, 1, data, 8, fds, &count, NULL, PATIENCE));
	SAYS("3 descriptors");
	CHECK_EQ(count, 3);
	GIVES(-EMSGSIZE, shmbell_recv_fds(g, 1, 1, data, 7, fds, &count, NULL, PATIENCE));
	SAYS("8 bytes");
	OK(take_files(g, 1, 1, 8, 3));
}

static void send_on_request(struct shmbell_group *g)
{
	for (size_t i = 0; i < SIZES; i++) {
		await((int)i + 1);
		OK(put_files(g, 0, i, sizes[i], 4, PATIENCE));
	}
	/* Its end would free a descriptor. */
	await(SIZES + 1);
}

CASE(a_receiver_out_of_descriptors_tries_again, DESCRIPTORS)
{
	struct shmbell_group *g = JOIN(0, 2);
	pid_t peer = SPAWN(send_on_request, 1, 2);

	for (size_t i = 0; i < SIZES; i++) {
		int before = count_descriptors();

		choke(i % 2 ? 2 : 0);
		reach((int)i + 1);
		GIVES(-EMFILE, take_files(g, 1, i, sizes[i], 4));
		SAYS("descriptors");
		GIVES(-EMFILE, take_files(g, 1, i, sizes[i], 4));
		breathe();
		CHECK_LE(count_descriptors(), before + 1);
		OK(take_files(g, 1, i, sizes[i], 4));
	}
	reach(SIZES + 1);
	reap(peer);
}

static void send_and_die(struct shmbell_group *g)
{
	uint64_t tag = (uint64_t)board->value[0]++;

	OK(put_files(g, 0, tag, 6 * KIB, 2, PATIENCE));
	die(g);
}

/* Each generation has sent one message, and died. */
static void take_from_the_dead(struct shmbell_group *g, uint64_t generations)
{
	for (uint64_t tag = generations; tag--;) {
		int ret, deaths = 0;

		while ((ret = take_files(g, 1, tag, 6 * KIB, 2)) == -ECONNRESET)
			CHECK_LE(++deaths, generations);
		OK(ret);
	}
}

static void receive_later(struct shmbell_group *g)
{
	await(1);
	take_from_the_dead(g, 3);
}

CASE(a_stopped_rank_gets_those_of_several_killed_senders, DESCRIPTORS)
{
	pid_t receiver;

	JOIN(2, 3);
	receiver = SPAWN(receive_later, 0, 3);
	stop_rank(receiver);
	for (int i = 0; i < 3; i++)
		reap_killed(SPAWN(send_and_die, 1, 3));
	reach(1);
	continue_rank(receiver);
	reap(receiver);
}

static void receive_choked(struct shmbell_group *g)
{
	int before = count_descriptors();

	choke(0);
	reach(1);
	await(2);
	GIVES(-EMFILE, take_files(g, 1, 0, 6 * KIB, 2));
	breathe();
	take_from_the_dead(g, 2);
	EVENTUALLY(count_descriptors() <= before);
}

CASE(a_rank_out_of_descriptors_loses_none_of_killed_senders, DESCRIPTORS)
{
	struct shmbell_group *g = JOIN(2, 3);
	pid_t receiver = SPAWN(receive_choked, 0, 3);

	await(1);
	/* It cannot let a joiner in, so they are to ask rank 2. */
	stop_rank(receiver);
	for (int i = 0; i < 2; i++)
		reap_killed(SPAWN(send_and_die, 1, 3));
	until_state(g, 1, SHMBELL_PEER_DIED);
	continue_rank(receiver);
	reach(2);
	reap(receiver);
}

static void send_then_ring(struct shmbell_group *g)
{
	await(1);
	OK(put_files(g, 0, 1, 8, 1, PATIENCE));
	reach(2);
	await(3);
	OK(shmbell_ring(g, 0, 1));
	await(4);
	die(g);
}

static void poll_for_files(bool choked)
{
	struct shmbell_group *g = JOIN(0, 2);
	pid_t peer = SPAWN(send_then_ring, 1, 2);
	int fd = SYS(shmbell_fd(g));

	settle(g);
	if (choked)
		choke(0);
	reach(1);
	CHECK(readable(fd, PATIENCE));
	await(2);
	settle(g);
	if (!choked)
		CHECK(!readable(fd, BRIEF));
	reach(3);
	CHECK(readable(fd, PATIENCE));
	CHECK_EQ(bells_rung(g), 1);
	reach(4);
	reap_killed(peer);
	until_state(g, 1, SHMBELL_PEER_DIED);
	if (choked)
		breathe();
	EVENTUALLY((settle(g), !readable(fd, 5 * BRIEF)));
	OK(take_files(g, 1, 1, 8, 1));
}

CASE(those_that_wait_leave_the_descriptor_quiet_and_alert, DESCRIPTORS)
{
	poll_for_files(false);
}

CASE(a_poller_out_of_descriptors_is_still_woken, DESCRIPTORS)
{
	poll_for_files(true);
}

CASE(they_pass_a_pile_of_unread_wakes, DESCRIPTORS | EVENTFD)
{
	struct shmbell_group *g = JOIN(0, 2), *peer = JOIN(1, 2);
	int trigger = SYS(eventfd(0, EFD_CLOEXEC));

	/* Binding an eventfd with a count rings at once. */
	for (int i = 0; i < 1000; i++) {
		SYS(eventfd_write(trigger, 1));
		OK(shmbell_eventfd_in(peer, trigger, 0, 1));
		OK(shmbell_eventfd_in(peer, trigger, 0, 0));
	}
	OK(put_files(peer, 0, 1, 8, 1, 0));
	OK(take_files(g, 1, 1, 8, 1));
}

CASE(a_plain_receive_and_a_discard_close_them, DESCRIPTORS)
{
	struct shmbell_group *g = JOIN(0, 1);
	struct shmbell_message *message;

	for (size_t i = 0; i < SIZES; i++) {
		int first = put_pipe(g, 0, 1, sizes[i], 0), second = put_pipe(g, 0, 2, sizes[i], 0);

		OK(shmbell_claim(g, 0, 2, SHMBELL_WHOLE_TAG, &message, NULL, PATIENCE));
		CHECK(!all_closed(second));
		OK(shmbell_discard(g, &message));
		EVENTUALLY((shmbell_progress(g), all_closed(second)));
		CHECK(!all_closed(first));
		OK(take_plainly(g, 0, 1, sizes[i]));
		CHECK(all_closed(first));
	}
}

CASE(a_plain_receive_out_of_descriptors_closes_them_later, DESCRIPTORS)
{
	struct shmbell_group *g = JOIN(0, 1);
	int end = put_pipe(g, 0, 1, 8, 0);

	choke(0);
	OK(take_plainly(g, 0, 1, 8));
	breathe();
	CHECK_GE(shmbell_progress(g), 0);
	CHECK(all_closed(end));
}

CASE(a_leave_and_a_death_close_them, DESCRIPTORS)
{
	struct shmbell_group *g = JOIN(0, 3), *peer = JOIN(1, 3);
	pid_t victim = SPAWN(idle, 2, 3);
	int passed_over = put_pipe(g, 1, 1, 8, 0), unread, unheard;

	OK(put_files(g, 1, 2, 8, 1, PATIENCE));
	OK(take_files(peer, 0, 2, 8, 1));
	unread = put_pipe(g, 1, 3, 8, 0);
	stop_rank(victim);
	unheard = put_pipe(g, 2, 1, 8, 0);
	CHECK(!all_closed(passed_over) && !all_closed(unread) && !all_closed(unheard));
	leave(peer);
	kill_rank(victim);
	EVENTUALLY(all_closed(passed_over) && all_closed(unread) && all_closed(unheard));
}

CASE(a_failed_send_leaves_nothing_open, DESCRIPTORS)
{
	struct shmbell_group *g = JOIN(0, 3), *peer = JOIN(1, 3, STEPWISE);
	struct shmbell_request *request;
	void *data = allocate(LARGE);
	int ends[2];

	CHECK(all_closed(put_pipe(g, 2, 1, 8, -ETIMEDOUT)));
	CHECK(all_closed(put_pipe(g, 1, 1, LARGE, -ETIMEDOUT)));
	GIVES(-EAGAIN, recv_nothing(peer, 0, 0));

	/* Half way through, too. */
	OK(shmbell_irecv(peer, 0, 1, SHMBELL_WHOLE_TAG, data, LARGE, &request));
	SYS(pipe2(ends, O_CLOEXEC));
	GIVES(-EAGAIN, send_fds(g, 1, 1, LARGE, &ends[1], 1, 0));
	GIVES(-ETIMEDOUT, send_fds(g, 1, 1, LARGE, &ends[1], 1, BRIEF));
	close(ends[1]);
	CHECK(all_closed(ends[0]));
	OK(shmbell_request_cancel(peer, request));
	free(data);

	OK(put_files(g, 1, 2, 8, 2, PATIENCE));
	OK(take_files(peer, 0, 2, 8, 2));
	leave(peer);
	until_state(g, 1, SHMBELL_PEER_LEFT);
	CHECK(all_closed(put_pipe(g, 1, 1, 8, -EPIPE)));
}

static void fill_to_the_bound(struct shmbell_group *g, shmbell_peer to)
{
	for (uint64_t tag = 0; tag < BOUND; tag++)
		OK(put_files(g, to, tag, 8, 1, PATIENCE));
	GIVES(-EAGAIN, put_files(g, to, BOUND, 8, 1, 0));
}

static int put_one_more(struct shmbell_group *g, int64_t timeout)
{
	return put_files(g, 1, BOUND, 6 * KIB, 1, timeout);
}

CASE(a_sender_waits_at_the_bound_and_is_woken, DESCRIPTORS)
{
	struct shmbell_group *g = JOIN(0, 2), *peer = JOIN(1, 2);
	int fd = SYS(shmbell_fd(g));
	struct background job;

	fill_to_the_bound(g, 1);
	OK(put(g, 1, 1000, 8));
	OK(take(peer, 0, 1000, 8));
	CHECK(all_closed(put_pipe(g, 1, 1, 6 * KIB, -ETIMEDOUT)));
	block(&job, put_one_more, g);
	OK(take_files(peer, 0, 5, 8, 1));
	FINISHES(0, &job);

	OK(take_files(peer, 0, BOUND, 6 * KIB, 1));
	OK(put_files(g, 1, BOUND, 8, 1, 0));
	GIVES(-EAGAIN, put_files(g, 1, BOUND + 1, 8, 1, 0));
	settle(g);
	CHECK(!readable(fd, BRIEF));
	OK(take_plainly(peer, 0, 0, 8));
	CHECK(readable(fd, PATIENCE));
	GIVES(-EBUSY, shmbell_arm(g));
	OK(put_files(g, 1, BOUND + 1, 8, 1, 0));
}

CASE(the_bound_outlasts_a_sender_but_not_a_receiver, DESCRIPTORS)
{
	struct shmbell_group *g = JOIN(0, 3), *receiver = JOIN(1, 3);

	JOIN(2, 3);
	fill_to_the_bound(g, 1);
	leave(g);
	g = JOIN(0, 3);
	GIVES(-EAGAIN, put_files(g, 1, 1, 8, 1, 0));
	OK(take_files(receiver, 0, 0, 8, 1));
	OK(put_files(g, 1, 1, 8, 1, 0));
	leave(receiver);
	until_state(g, 1, SHMBELL_PEER_LEFT);
	receiver = JOIN(1, 3);
	until_state(g, 1, SHMBELL_PEER_HELD);
	fill_to_the_bound(g, 1);
	for (uint64_t tag = 0; tag < BOUND; tag++)
		OK(take_files(receiver, 0, tag, 8, 1));
}

static void pass_the_users_limit(int unused)
{
	struct shmbell_group *g;
	uint64_t tag = 0;
	int ret;

	/* Root has no such limit. */
	if (!geteuid())
		become(61234, 61234, 61234);
	g = JOIN(0, 1);
	choke(SHMBELL_MAX_FDS + 2);
	while (!(ret = put_files(g, 0, tag, 6 * KIB, SHMBELL_MAX_FDS, 0)))
		tag++;
	GIVES(-ETOOMANYREFS, ret);
	SAYS("too many descriptors under way");
	breathe();
	OK(put_files(g, 0, tag, 8, 1, 0));
	OK(take_files(g, 0, tag, 8, 1));
	while (tag--)
		OK(take_files(g, 0, tag, 6 * KIB, SHMBELL_MAX_FDS));
	GIVES(-EAGAIN, recv_nothing(g, 0, 0));
	leave(g);
}

CASE(a_send_beyond_the_users_limit_delivers_nothing, DESCRIPTORS)
{
	REQUIRE(scheme_is("memfd:"), "the limit is that of sockets");
	reap(start(pass_the_users_limit, 0));
}

static void return_forever(struct shmbell_group *g)
{
	int fd = take_one(g, 0, 1);

	for (;;)
		OK(send_fds(g, 0, 2, (size_t)board->value[0], &fd, 1, PATIENCE));
}

/* A kill mostly takes effect as a system call returns, such as the one that sends them. */
CASE(a_sender_killed_at_any_point_leaves_nothing_open, DESCRIPTORS)
{
	struct shmbell_group *g = JOIN(0, 2);
	int before = count_descriptors();

	for (int round = 0; round < 60; round++) {
		size_t bytes = sizes[round % (SIZES - 1)];
		int end, ret;
		pid_t peer;

		board->value[0] = (int64_t)bytes;
		peer = SPAWN(return_forever, 1, 2);
		end = put_pipe(g, 1, 1, 0, 0);
		for (int i = 0; i <= round; i++)
			OK(take_plainly(g, 1, 2, bytes));
		kill_rank(peer);
		while (!(ret = take_plainly(g, 1, 2, bytes)))
			;
		GIVES(-ECONNRESET, ret);
		CHECK(all_closed(end));
		close(end);
	}
	EVENTUALLY(count_descriptors() == before);
}

CASE(a_forked_child_gets_only_those_that_were_received, DESCRIPTORS | FORK)
{
	struct shmbell_group *g = JOIN(0, 1);
	int passed_over = put_pipe(g, 0, 1, 0, 0), received = put_pipe(g, 0, 2, 0, 0);
	int unread = put_pipe(g, 0, 3, 0, 0), fd = take_one(g, 0, 2);
	pid_t child = SYS(fork());

	if (!child) {
		/* A leave must not close what has those numbers by now. */
		choke(0);
		shmbell_leave(g);
		for (int i = 0; i < filler_count; i++)
			SYS(fcntl(fillers[i], F_GETFD));
		reach(1);
		await(2);
		_exit(0);
	}
	await(1);
	close(fd);
	leave(g);
	CHECK(all_closed(passed_over) && all_closed(unread) && !all_closed(received));
	reach(2);
	CHECK_EQ(waitpid(child, NULL, 0), child);
}

CASE(no_cycle_keeps_anything_alive, DESCRIPTORS)
{
	struct shmbell_group *g = JOIN(0, 2), *peer = JOIN(1, 2);
	int sockets[2], ends[2], fd;

	/* Each rank's queue holds one end of a pair of sockets, and both hold the pipe. */
	SYS(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets));
	SYS(pipe2(ends, O_CLOEXEC));
	OK(send_fds(g, 1, 1, 0, (int[]){ sockets[0], ends[1] }, 2, PATIENCE));
	OK(send_fds(peer, 0, 1, 0, (int[]){ sockets[1], ends[1] }, 2, PATIENCE));

	/* An epoll does not own what it watches, so this keeps no rank alive either. */
	fd = SYS(epoll_create1(EPOLL_CLOEXEC));
	SYS(epoll_ctl(fd, EPOLL_CTL_ADD, shmbell_fd(g), &(struct epoll_event){ EPOLLIN, { 0 } }));
	OK(send_fds(g, 0, 1, 0, (int[]){ fd, ends[1] }, 2, PATIENCE));
	close(fd);
	close(sockets[0]);
	close(sockets[1]);
	close(ends[1]);
	leave(peer);
	CHECK(!all_closed(ends[0]));
	leave(g);
	EVENTUALLY(all_closed(ends[0]));
	nothing_was_made();
}

CASE(the_librarys_own_are_refused, DESCRIPTORS | EVENTFD)
{
	struct numbers before, after;
	struct shmbell_group *g;
	int fd, refused = 0;

	list_descriptors(&before);
	g = JOIN(0, 1);
	SYS(shmbell_fd(g));
	list_descriptors(&after);
	for (int i = 0; i < after.count; i++) {
		if (listed(&before, after.at[i]) || fcntl(after.at[i], F_GETSIG) <= 0)
			continue;
		GIVES(-EINVAL, send_fds(g, 0, 1, 0, &after.at[i], 1, 0));
		SAYS("descriptor %d is the library's own", after.at[i]);
		refused++;
	}
	CHECK_GE(refused, 2);
	fd = SYS(dup(shmbell_fd(g)));
	GIVES(-EINVAL, send_fds(g, 0, 1, 0, &fd, 1, 0));
	GIVES(-EAGAIN, recv_nothing(g, 0, 0));

	fd = SYS(eventfd(0, EFD_CLOEXEC));
	OK(shmbell_eventfd_out(g, fd, 1));
	OK(send_fds(g, 0, 1, 0, &fd, 1, 0));
}

CASE(bad_arguments_are_named, DESCRIPTORS)
{
	struct shmbell_group *g = JOIN(0, 1);
	int fds[SHMBELL_MAX_FDS + 1] = { file_named(1), -1 };
	unsigned int count = 1;

	GIVES(-EBADF, send_fds(g, 0, 1, 0, fds, 2, 0));
	SAYS("descriptor -1 is not open");
	GIVES(-EINVAL, send_fds(g, 0, 1, 0, fds, SHMBELL_MAX_FDS + 1, 0));
	SAYS("17 descriptors");
	GIVES(-EINVAL, send_fds(g, 0, 1, 0, NULL, 1, 0));
	SAYS("NULL");
	GIVES(-EINVAL, send_fds(g, 1, 1, 0, fds, 1, 0));
	GIVES(-EINVAL, shmbell_recv_fds(g, 0, 1, NULL, 0, fds, NULL, NULL, 0));
	SAYS("count");
	GIVES(-EINVAL, shmbell_recv_fds(g, 0, 1, NULL, 0, NULL, &count, NULL, 0));
	SAYS("array");
	GIVES(-EAGAIN, shmbell_recv_fds(g, 0, 1, NULL, 0, NULL, &count, NULL, 0));
}

static void use_a_team(struct shmbell_group *g)
{
	struct shmbell_group *team;
	int stored, late;

	/* The ranks are the other way round in it. */
	OK(shmbell_split(g, 0, -shmbell_rank(g), &team, PATIENCE));
	if (shmbell_rank(g)) {
		OK(take_files(team, 1, 3, 8, 2));
		OK(take_files(g, 0, 3, 0, 1));
		reach(1);
		await(2);
		shmbell_leave(team);
		OK(take(g, 0, 4, 0));
		reach(3);
		await(4);
		return;
	}
	stored = put_pipe(team, 0, 1, 8, 0);
	OK(put_files(g, 1, 3, 0, 1, PATIENCE));
	OK(put_files(team, 0, 3, 8, 2, PATIENCE));
	await(1);
	late = put_pipe(team, 0, 2, 8, 0);
	CHECK(!all_closed(stored));
	reach(2);
	OK(put(g, 1, 4, 0));
	await(3);
	CHECK(all_closed(stored) && all_closed(late));
	reach(4);
	shmbell_leave(team);
}

CASE(a_team_passes_them_and_its_leave_closes_them, DESCRIPTORS | TEAMS)
{
	ON_ALL_RANKS(use_a_team, 2);
}
