// SPDX-License-Identifier: MIT
/* Messages between borrowed buffers, which both sides copy, and what happens when one stands still. */
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <shmbell/descriptor.h>
#include <shmbell/dmabuf.h>
#include <shmbell/request.h>
#include <shmbell/team.h>

#include "loans.h"

#define DIRECT (MESSAGES | SHMBELL_FEATURE_POOLS)
#define LONG (6 * MIB + 77) /* more than one pass copies, or any queue holds */
#define MARGIN 1000 /* on either side of a message, so that it is not aligned */
#define FILLER 0x5a
#define POINTS 12

enum step {
	ANNOUNCED = 1,
	BEGUN,
	TRAPPED,
	RELEASED,
	FINISHED,
};

/* On the board. */
enum value {
	TRAP_AT,
	SENT,
	DONE,
};

static char *borrow_range(struct shmbell_group *g, size_t bytes)
{
	void *buffer;

	OK(shmbell_borrow(g, bytes + 2 * MARGIN, &buffer, 0));
	return (char *)memset(buffer, FILLER, bytes + 2 * MARGIN) + MARGIN;
}

static char *borrow_message(struct shmbell_group *g, size_t bytes, uint64_t tag)
{
	char *data = borrow_range(g, bytes);

	pattern_fill(data, bytes, tag);
	return data;
}

static bool untouched(const char *data, size_t bytes)
{
	return data[0] == FILLER && !memcmp(data, data + 1, bytes - 1);
}

static void release_range(struct shmbell_group *g, char *data, size_t bytes)
{
	CHECK(untouched(data - MARGIN, MARGIN) && untouched(data + bytes, MARGIN));
	OK(shmbell_release(g, data - MARGIN));
}

static struct shmbell_request *isend(struct shmbell_group *g, int to, uint64_t tag,
				     const void *data, size_t bytes)
{
	struct shmbell_request *request;

	OK(shmbell_isend(g, to, tag, data, bytes, &request));
	return request;
}

static struct shmbell_request *irecv(struct shmbell_group *g, int from, uint64_t tag, void *data,
				     size_t bytes)
{
	struct shmbell_request *request;

	OK(shmbell_irecv(g, from, tag, UINT64_MAX, data, bytes, &request));
	return request;
}

static int finish(struct shmbell_group *g, struct shmbell_request *request)
{
	return shmbell_request_wait(g, &request, NULL, PATIENCE);
}

static void cancel(struct shmbell_group *g, struct shmbell_request *request)
{
	OK(shmbell_request_cancel(g, request));
	GIVES(-ECANCELED, finish(g, request));
}

static void receive(struct shmbell_group *g, int from, uint64_t tag, char *data, size_t bytes)
{
	struct shmbell_status status;

	OK(shmbell_recv(g, from, SHMBELL_ANY_TAG, data, bytes, &status, PATIENCE));
	CHECK_EQ(status.tag, tag);
	CHECK_EQ(status.bytes, bytes);
	CHECK(pattern_holds(data, bytes, tag));
}

/* Rank 1 sends to rank 0, both in this process. Only a side that makes a call moves. */
struct pair {
	struct shmbell_group *receiver, *sender;
	char *in, *out;
	struct shmbell_request *recv, *send;
};

static struct pair announce(void)
{
	struct pair p = { .receiver = JOIN(0, 2, STEPWISE), .sender = JOIN(1, 2, STEPWISE) };

	p.in = borrow_range(p.receiver, LONG);
	p.out = borrow_message(p.sender, LONG, 1);
	p.send = isend(p.sender, 0, 1, p.out, LONG);
	return p;
}

static void begin_copy(struct pair *p)
{
	p->recv = irecv(p->receiver, 1, 1, p->in, LONG);
	while (untouched(p->in, 64))
		CHECK_GE(shmbell_progress(p->receiver), 0);
	CHECK(untouched(p->in + LONG / 2, LONG / 4));
}

static void run_both(struct pair *p, struct shmbell_request *send, struct shmbell_request *recv)
{
	int64_t deadline = now() + PATIENCE;

	while (send || recv) {
		int sent = send ? shmbell_request_wait(p->sender, &send, NULL, 0) : 0;
		int received = recv ? shmbell_request_wait(p->receiver, &recv, NULL, 0) : 0;

		CHECK((!sent || sent == -EAGAIN) && (!received || received == -EAGAIN));
		CHECK_LE(now(), deadline);
	}
}

CASE(the_receiver_copies_all_while_the_sender_makes_no_call, DIRECT)
{
	struct pair p = announce();
	char *private = allocate(LONG);

	receive(p.receiver, 1, 1, p.in, LONG);
	GIVES(-EALREADY, shmbell_request_cancel(p.sender, p.send));
	OK(finish(p.sender, p.send));
	release_range(p.receiver, p.in, LONG);

	p.send = isend(p.sender, 0, 1, p.out, LONG);
	receive(p.receiver, SHMBELL_ANY_RANK, 1, private, LONG);
	leave(p.receiver);
	OK(finish(p.sender, p.send));
	free(private);
}

CASE(the_sender_copies_the_rest_and_may_then_do_anything, DIRECT)
{
	struct pair p = announce();

	begin_copy(&p);
	OK(finish(p.sender, p.send));
	CHECK(pattern_holds(p.in, LONG, 1));
	memset(p.out, 0, LONG);
	leave(p.sender);
	OK(finish(p.receiver, p.recv));
	CHECK(pattern_holds(p.in, LONG, 1));
	release_range(p.receiver, p.in, LONG);
}

CASE(a_receive_that_is_cancelled_after_the_send_succeeded_keeps_the_message, DIRECT)
{
	struct pair p = announce();

	begin_copy(&p);
	OK(finish(p.sender, p.send));
	leave(p.sender);
	cancel(p.receiver, p.recv);
	memset(p.in, 0, LONG);
	receive(p.receiver, 1, 1, p.in, LONG);
}

CASE(a_receive_that_is_cancelled_half_way_consumes_nothing, DIRECT)
{
	struct pair p = announce();
	char *other = borrow_range(p.receiver, LONG);

	begin_copy(&p);
	CHECK_GE(shmbell_progress(p.sender), 1);
	cancel(p.receiver, p.recv);
	memset(p.in, FILLER, LONG);
	run_both(&p, p.send, irecv(p.receiver, 1, 1, other, LONG));
	CHECK(pattern_holds(other, LONG, 1) && untouched(p.in, LONG));
}

CASE(a_send_that_is_cancelled_delivers_nothing, DIRECT)
{
	struct pair p = announce();

	begin_copy(&p);
	cancel(p.sender, p.send);
	GIVES(-ETIMEDOUT, shmbell_request_wait(p.receiver, &p.recv, NULL, BRIEF));
	pattern_fill(p.out, LONG, 2);
	run_both(&p, isend(p.sender, 0, 1, p.out, LONG), p.recv);
	CHECK(pattern_holds(p.in, LONG, 2));
}

CASE(a_claimed_message_is_copied_too, DIRECT)
{
	struct pair p = announce();
	struct shmbell_message *message;

	OK(shmbell_claim(p.receiver, 1, 1, UINT64_MAX, &message, NULL, PATIENCE));
	GIVES(-EMSGSIZE, shmbell_recv_claimed(p.receiver, &message, p.in, LONG - 1, NULL, 0));
	OK(shmbell_recv_claimed(p.receiver, &message, p.in, LONG, NULL, PATIENCE));
	CHECK(pattern_holds(p.in, LONG, 1));
	OK(finish(p.sender, p.send));
}

CASE(a_taken_frame_is_copied_from_too, DIRECT)
{
	struct shmbell_group *receiver = JOIN(0, 3, STEPWISE), *sender = JOIN(1, 3, STEPWISE);
	struct shmbell_group *publisher = JOIN(2, 3);
	char *in = borrow_range(receiver, LONG);
	struct shmbell_request *send;
	const void *frame;

	CHECK_EQ(emit(publisher, 1, 1, LONG), 1);
	frame = FRAME(sender, 2, 1, LONG, 0);
	leave(publisher);
	for (int round = 0; round < 3; round++) {
		send = isend(sender, 0, 1, frame, LONG);
		receive(receiver, 1, 1, memset(in, 0, LONG), LONG);
		OK(finish(sender, send));
	}
	OK(shmbell_release(sender, frame));
}

CASE(many_sends_complete_in_any_order, DIRECT)
{
	struct pair p = { .receiver = JOIN(0, 2, STEPWISE, .store_bytes = 16 * KIB),
			  .sender = JOIN(1, 2, STEPWISE) };
	struct shmbell_request *sends[8], *recvs[8];
	size_t bytes = 100 * KIB;
	char *in[8];

	for (int i = 0; i < 8; i++)
		sends[i] = isend(p.sender, 0, i, borrow_message(p.sender, bytes, i), bytes);
	for (int i = 7; i >= 0; i--)
		recvs[i] = irecv(p.receiver, 1, i, in[i] = borrow_range(p.receiver, bytes), bytes);
	for (int i = 0; i < 8; i++) {
		run_both(&p, sends[i], recvs[i]);
		CHECK(pattern_holds(in[i], bytes, i));
	}
}

CASE(a_peer_that_makes_no_call_keeps_no_buffer, DIRECT)
{
	struct pair p = { .receiver = JOIN(0, 2, STEPWISE, .loan_bytes = LONG + 2 * MARGIN),
			  .sender = JOIN(1, 2, STEPWISE, .loan_bytes = LONG + 2 * MARGIN) };

	p.in = borrow_range(p.receiver, LONG);
	p.out = borrow_message(p.sender, LONG, 1);
	p.send = isend(p.sender, 0, 1, p.out, LONG);
	begin_copy(&p);
	OK(finish(p.sender, p.send));
	release_range(p.sender, p.out, LONG);
	p.out = borrow_message(p.sender, LONG, 1);
	OK(finish(p.receiver, p.recv));

	p.send = isend(p.sender, 0, 1, p.out, LONG);
	memset(p.in, FILLER, LONG);
	begin_copy(&p);
	CHECK_GE(shmbell_progress(p.sender), 1);
	OK(finish(p.receiver, p.recv));
	release_range(p.receiver, p.in, LONG);
	borrow_range(p.receiver, LONG);
}

CASE(a_sender_does_not_write_to_an_exported_buffer, DIRECT | SHMBELL_FEATURE_DMABUF)
{
	struct pair p = announce();
	int fd = shmbell_export(p.receiver, p.in - MARGIN, 4 * MIB, 0);

	CHECK_GE(fd, 0);
	begin_copy(&p);
	GIVES(-ETIMEDOUT, shmbell_request_wait(p.sender, &p.send, NULL, BRIEF));
	CHECK(untouched(p.in + LONG / 2, LONG / 2 - 64 * KIB));
	run_both(&p, p.send, p.recv);
	CHECK(pattern_holds(p.in, LONG, 1));
	close(fd);
}

static void swap_all_sizes(struct shmbell_group *g)
{
	int peer = 1 - shmbell_rank(g);

	for (size_t bytes = 20 * KIB + 1; bytes < 10 * MIB; bytes += bytes / 2) {
		char *out = borrow_message(g, bytes, bytes + peer), *in = borrow_range(g, bytes);

		OK(shmbell_sendrecv(g, peer, 1, out, bytes, peer, 1, in, bytes, NULL, PATIENCE));
		CHECK(pattern_holds(in, bytes, bytes + !peer));
		for (int round = 0; round < 6; round++) {
			if (round % 2 == peer) {
				pattern_fill(out, bytes, round);
				OK(shmbell_send(g, peer, round, out, bytes, PATIENCE));
				memset(out, 0, bytes);
			} else {
				receive(g, peer, round, in, bytes);
			}
		}
		release_range(g, in, bytes);
		release_range(g, out, bytes);
	}
}

CASE(all_sizes_go_both_ways, DIRECT)
{
	ON_ALL_RANKS(swap_all_sizes, 2);
}

/* The sender makes no call until the message has been received. */
static void send_in_a_team(struct shmbell_group *g)
{
	char *data = borrow_message(g, LONG, shmbell_rank(g));
	struct shmbell_request *send;
	struct shmbell_group *team;

	OK(shmbell_split(g, 0, -shmbell_rank(g), &team, PATIENCE));
	if (shmbell_rank(g)) {
		await(BEGUN); /* else the split might move the message to the store */
		send = isend(team, 1, 1, data, LONG);
		await(FINISHED);
		OK(finish(team, send));
	} else {
		reach(BEGUN);
		receive(team, 0, 1, data, LONG);
		reach(FINISHED);
	}
	shmbell_leave(team);
}

CASE(a_team_copies_too, DIRECT | TEAMS)
{
	ON_ALL_RANKS(send_in_a_team, 2, STEPWISE);
}

static void send_with_a_descriptor(struct shmbell_group *g)
{
	int fd = STDERR_FILENO;

	OK(shmbell_send_fds(g, 0, 1, borrow_message(g, LONG, 1), LONG, &fd, 1, PATIENCE));
}

CASE(descriptors_still_travel, DIRECT | DESCRIPTORS)
{
	struct shmbell_group *g = JOIN(0, 2);
	pid_t sender = SPAWN(send_with_a_descriptor, 1, 2);
	char *in = borrow_range(g, LONG);
	unsigned int count = 1;
	int fd;

	OK(shmbell_recv_fds(g, 1, 1, in, LONG, &fd, &count, NULL, PATIENCE));
	CHECK(count == 1 && pattern_holds(in, LONG, 1));
	SYS(close(fd));
	reap(sender);
}

static char *trapped_page;

static void stand_still(int signal)
{
	SYS(mprotect(trapped_page, getpagesize(), PROT_READ | PROT_WRITE));
	reach(TRAPPED);
	await(RELEASED);
}

/* Run @handler in the middle of whichever copy first touches the page of @data. */
static void set_trap(char *data, void (*handler)(int))
{
	trapped_page = data - (uintptr_t)data % getpagesize();
	SYS(sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = handler }, NULL));
	SYS(mprotect(trapped_page, getpagesize(), PROT_NONE));
}

static void trapped_sender(struct shmbell_group *g)
{
	char *out = borrow_message(g, LONG, 1);
	struct shmbell_request *send = isend(g, 0, 1, out, LONG);

	reach(ANNOUNCED);
	await(BEGUN);
	set_trap(out + board->value[TRAP_AT], stand_still);
	OK(finish(g, send));
}

/* Gives the receiver's side, once the sender stands still at one of the POINTS of its part. */
static struct pair trap_sender(struct shmbell_group *g, int point, pid_t *sender)
{
	struct pair p = { .receiver = g, .in = borrow_range(g, LONG) };

	reach(0);
	board->value[TRAP_AT] = LONG - 128 * KIB - point * (3 * MIB / POINTS + 4 * KIB);
	*sender = SPAWN(trapped_sender, 1, shmbell_ranks(g), STEPWISE);
	await(ANNOUNCED);
	begin_copy(&p);
	reach(BEGUN);
	await(TRAPPED);
	return p;
}

static void give_up(struct pair *p)
{
	GIVES(-ETIMEDOUT, shmbell_request_wait(p->receiver, &p->recv, NULL, MS));
	cancel(p->receiver, p->recv);
	memset(p->in, FILLER, LONG);
}

static void let_finish(struct shmbell_group *g, pid_t sender)
{
	reach(RELEASED);
	OK(take(g, 1, 1, LONG));
	reap(sender);
	GIVES(-EPIPE, recv_nothing(g, 1, PATIENCE));
}

CASE(a_sender_that_continues_does_not_write_to_a_buffer_that_was_got_back, DIRECT)
{
	struct shmbell_group *g = JOIN(0, 2, STEPWISE);
	pid_t sender;

	for (int point = 0; point < POINTS; point++) {
		struct pair p = trap_sender(g, point, &sender);

		give_up(&p);
		if (point % 2) {
			release_range(g, p.in, LONG);
			p.in = borrow_range(g, LONG);
		}
		let_finish(g, sender);
		CHECK(untouched(p.in, LONG));
		release_range(g, p.in, LONG);
	}
}

CASE(a_buffer_that_was_got_back_can_be_sent_and_published, DIRECT)
{
	struct shmbell_group *g = JOIN(0, 3, STEPWISE), *third = JOIN(2, 3, STEPWISE);
	size_t whole = LONG + 2 * MARGIN;

	for (int stands_still = 0; stands_still < 2; stands_still++) {
		struct pair onward = { .receiver = third,
				       .sender = g,
				       .in = borrow_range(third, whole) };
		const void *frame;
		pid_t sender;
		struct pair p = trap_sender(g, 1, &sender);

		give_up(&p);
		pattern_fill(p.in - MARGIN, whole, 7);
		if (!stands_still)
			let_finish(g, sender);
		run_both(&onward, isend(g, 2, 7, p.in - MARGIN, whole),
			 irecv(third, 0, 7, onward.in, whole));
		CHECK(pattern_holds(onward.in, whole, 7));
		CHECK_EQ(shmbell_publish(g, 2, 7, p.in - MARGIN, whole, PATIENCE), 1);
		GIVES(-EINVAL, shmbell_release(g, p.in - MARGIN));
		frame = FRAME(third, 0, 7, whole, 0);
		if (stands_still)
			let_finish(g, sender);
		CHECK(pattern_holds(frame, whole, 7));
	}
}

CASE(a_publish_with_no_room_for_a_copy_waits_for_the_sender, DIRECT)
{
	size_t whole = LONG + 2 * MARGIN;
	struct shmbell_group *g = JOIN(0, 3, STEPWISE, .loan_bytes = whole), *third = JOIN(2, 3);
	pid_t sender;
	struct pair p = trap_sender(g, 1, &sender);

	give_up(&p);
	pattern_fill(p.in - MARGIN, whole, 7);
	GIVES(-EAGAIN, shmbell_publish(g, 2, 7, p.in - MARGIN, whole, 0));
	GIVES(-ETIMEDOUT, shmbell_publish(g, 2, 7, p.in - MARGIN, whole, BRIEF));
	SAYS("a stopped sender");
	reach(RELEASED);
	CHECK_EQ(shmbell_publish(g, 2, 7, p.in - MARGIN, whole, SHMBELL_FOREVER), 1);
	CONSUME(third, 0, 7, whole, 0);
	let_finish(g, sender);
}

CASE(a_buffer_cannot_be_exported_while_a_sender_may_write, DIRECT | SHMBELL_FEATURE_DMABUF)
{
	struct shmbell_group *g = JOIN(0, 2, STEPWISE);
	pid_t sender;
	struct pair p = trap_sender(g, 1, &sender);

	GIVES(-EBUSY, shmbell_export(g, p.in - MARGIN, 6 * MIB, 0));
	reach(RELEASED);
	OK(finish(g, p.recv));
	reap(sender);
	SYS(close(SYS(shmbell_export(g, p.in - MARGIN, 6 * MIB, 0))));
	CHECK(pattern_holds(p.in, LONG, 1));
}

static void let_sender_begin(int signal)
{
	SYS(mprotect(trapped_page, getpagesize(), PROT_READ | PROT_WRITE));
	reach(BEGUN);
	await(TRAPPED);
}

CASE(a_receive_from_any_rank_turns_from_a_sender_that_stands_still, DIRECT)
{
	struct shmbell_group *g = JOIN(0, 3, STEPWISE), *third = JOIN(2, 3);
	char *in = borrow_range(g, LONG);
	struct shmbell_request *send;
	pid_t sender;

	board->value[TRAP_AT] = LONG - MIB;
	sender = SPAWN(trapped_sender, 1, 3, STEPWISE);
	await(ANNOUNCED);
	send = isend(third, 0, 2, borrow_message(third, LONG, 2), LONG);
	set_trap(in + 64 * KIB, let_sender_begin);
	receive(g, SHMBELL_ANY_RANK, 2, in, LONG);
	CHECK_EQ(board->step, TRAPPED);
	let_finish(g, sender);
	CHECK(pattern_holds(in, LONG, 2));
	OK(finish(third, send));
}

CASE(a_sender_that_is_killed_half_way_delivers_nothing, DIRECT | DEATHS)
{
	struct shmbell_group *g = JOIN(0, 2, STEPWISE);
	pid_t sender;

	for (int point = 0; point < POINTS; point++) {
		struct pair p = trap_sender(g, point, &sender);

		kill_rank(sender);
		GIVES(-ECONNRESET, finish(g, p.recv));
		release_range(g, p.in, LONG);
	}
}

static void cancel_without_memory(struct shmbell_group *g)
{
	struct pair p = { .receiver = g, .in = borrow_range(g, LONG) };

	await(ANNOUNCED);
	begin_copy(&p);
	reach(BEGUN);
	await(TRAPPED);
	filter_calls((const int[]){ SYS_mremap, -1 }, SECCOMP_RET_ERRNO | ENOMEM,
		     SECCOMP_RET_ALLOW);
	GIVES(-ENOMEM, shmbell_request_cancel(g, p.recv));
	GIVES(-ETIMEDOUT, shmbell_request_wait(g, &p.recv, NULL, BRIEF));
	reach(RELEASED);
	OK(finish(g, p.recv));
	CHECK(pattern_holds(p.in, LONG, 1));
}

CASE(a_receive_goes_on_if_it_cannot_get_its_buffer_back, DIRECT)
{
	pid_t receiver;

	board->value[TRAP_AT] = LONG - MIB;
	receiver = SPAWN(cancel_without_memory, 0, 2, STEPWISE);
	reap(SPAWN(trapped_sender, 1, 2, STEPWISE));
	reap(receiver);
}

static void trapped_receiver(struct shmbell_group *g)
{
	char *in = borrow_range(g, LONG);

	set_trap(in + board->value[TRAP_AT], stand_still);
	await(ANNOUNCED);
	receive(g, 0, 2, in, LONG);
}

/* Gives the send, once its receiver stands still at one of the POINTS. */
static struct shmbell_request *trap_receiver(struct shmbell_group *g, char *out, int point,
					     pid_t *receiver)
{
	struct shmbell_request *send;

	reach(0);
	board->value[TRAP_AT] = point * (LONG - 1) / (POINTS - 1);
	*receiver = SPAWN(trapped_receiver, 1, 2);
	pattern_fill(out, LONG, 1);
	send = isend(g, 1, 1, out, LONG);
	reach(ANNOUNCED);
	await(TRAPPED);
	return send;
}

CASE(a_receiver_that_continues_accepts_nothing_of_a_send_that_failed, DIRECT)
{
	struct shmbell_group *g = JOIN(0, 2, STEPWISE);
	char *out = borrow_range(g, LONG);
	pid_t receiver;

	for (int point = 0; point < POINTS; point++) {
		struct shmbell_request *send = trap_receiver(g, out, point, &receiver);

		GIVES(-ETIMEDOUT, shmbell_request_wait(g, &send, NULL, BRIEF));
		cancel(g, send);
		pattern_fill(out, LONG, 2);
		reach(RELEASED);
		OK(shmbell_send(g, 1, 2, out, LONG, PATIENCE));
		reap(receiver);
		GIVES(-EPIPE, recv_nothing(g, 1, PATIENCE));
	}
}

CASE(a_receiver_that_is_killed_half_way_fails_the_send, DIRECT | DEATHS)
{
	struct shmbell_group *g = JOIN(0, 2, STEPWISE, .loan_bytes = LONG + 2 * MARGIN);
	pid_t receiver;

	for (int point = 0; point < POINTS; point++) {
		char *out = borrow_range(g, LONG);
		struct shmbell_request *send = trap_receiver(g, out, point, &receiver);

		kill_rank(receiver);
		GIVES(-ECONNRESET, finish(g, send));
		release_range(g, out, LONG);
	}
}

static size_t size_for(uint64_t tag)
{
	return 32 * KIB + random_below(&tag, tag % 4 ? 200 * KIB : 3 * MIB);
}

static int64_t short_timeout(uint64_t *state)
{
	return random_below(state, 8) ? (1 + random_below(state, 500)) * US : 0;
}

/* Each try has a tag of its own, of which the low half counts those that have succeeded. */
static void send_impatiently(struct shmbell_group *g)
{
	char *out = borrow_range(g, 4 * MIB);
	uint64_t state = 1;

	for (uint64_t tries = 0; !board->value[DONE]; tries++) {
		uint64_t tag = tries << 32 | board->value[SENT];
		size_t bytes = size_for(tag);
		int result;

		pattern_fill(out, bytes, tag);
		result = shmbell_send(g, 0, tag, out, bytes, 4 * short_timeout(&state));
		memset(out, 0, bytes);
		CHECK(!result || result == -ETIMEDOUT || result == -EAGAIN);
		board->value[SENT] += !result;
	}
}

static void receive_impatiently(struct shmbell_group *g)
{
	char *in = borrow_range(g, 4 * MIB), *spare = borrow_range(g, 4 * MIB), *failed;
	struct shmbell_status status;
	uint64_t state = 2;
	uint32_t count = 0;
	int result;

	while ((result = shmbell_recv(g, 1, SHMBELL_ANY_TAG, in, 4 * MIB, &status,
				      short_timeout(&state))) != -EPIPE) {
		if (!result) {
			CHECK_EQ((uint32_t)status.tag, count++);
			CHECK(status.bytes == size_for(status.tag) &&
			      pattern_holds(in, status.bytes, status.tag));
			continue;
		}
		CHECK(result == -ETIMEDOUT || result == -EAGAIN);
		CHECK(untouched(spare, 4 * MIB));
		failed = memset(in, FILLER, 4 * MIB);
		in = spare;
		spare = failed;
	}
	CHECK_EQ(count, board->value[SENT]);
}

CASE(exactly_the_sends_that_succeed_arrive_while_both_sides_are_stopped_at_random, DIRECT)
{
	pid_t pids[] = { SPAWN(receive_impatiently, 0, 2), SPAWN(send_impatiently, 1, 2) };
	int64_t deadline = now() + 4 * PATIENCE;
	uint64_t state = 3;

	for (int stops = 0; stops < 300 || board->value[SENT] < 100; stops++) {
		pid_t pid = pids[random_below(&state, 2)];

		nap(random_below(&state, 4000) * US);
		stop_rank(pid);
		nap(3 * MS);
		continue_rank(pid);
		CHECK_LE(now(), deadline);
	}
	board->value[DONE] = 1;
	reap(pids[1]);
	reap(pids[0]);
}
