// SPDX-License-Identifier: MIT
#include "support/call.h"

#include <errno.h>

#include <shmbell/access.h>
#include <shmbell/atomic.h>
#include <shmbell/eventfd.h>
#include <shmbell/info.h>

#include "base/clock.h"

#define LONGEST 600000 /* more than two parts of any backend */

int check(int result)
{
	if (result < 0)
		call_failed(-result);
	return expect_result(result, EACCES, EAGAIN, EALREADY, EBUSY, ECANCELED, ECONNRESET, EINVAL,
			     EIO, EMSGSIZE, ENOBUFS, ENOMEM, ENOMSG, ENOSPC, EOPNOTSUPP, EPIPE,
			     EPROTO, ERANGE, ESTALE, ETIMEDOUT);
}

void check_status(const struct call *call, const struct shmbell_status *status, size_t capacity)
{
	EXPECT((uint32_t)status->rank < call->ranks);
	EXPECT((int32_t)status->peer == status->rank);
	EXPECT(status->bytes <= capacity);
	call->member->peer = status->peer;
}

/* A transport may write straight to a buffer that is registered. */
static void *receive_buffer(const struct call *call)
{
	void *data = zeroed(call->bytes);

	if (call->bytes && call->choice >= 128 && call->group == call->member->group)
		check(shmbell_register(call->group, data, call->bytes));
	return data;
}

static void free_buffer(struct shmbell_group *group, void *data)
{
	shmbell_unregister(group, data);
	free(data);
}

static void send_message(const struct call *call)
{
	char *data = zeroed(call->bytes);
	struct iovec parts[] = { { data, call->bytes / 3 },
				 { data, call->bytes - call->bytes / 3 } };

	if (call->choice % 4 == 3)
		check(shmbell_sendv(call->group, call->to, call->tag, parts, ARRAY_SIZE(parts),
				    call->timeout_ns));
	else
		check(shmbell_send(call->group, call->to, call->tag, data, call->bytes,
				   call->timeout_ns));
	free(data);
}

static void receive_message(const struct call *call)
{
	void *data = receive_buffer(call);
	struct shmbell_status status;

	if (!check(shmbell_recv(call->group, call->from, call->wanted_tag, data, call->bytes,
				&status, call->timeout_ns))) {
		check_status(call, &status, call->bytes);
		EXPECT(call->from == SHMBELL_ANY_RANK || (int32_t)call->from == status.rank);
		EXPECT(call->wanted_tag == SHMBELL_ANY_TAG || call->wanted_tag == status.tag);
	}
	free_buffer(call->group, data);
}

static void start_request(const struct call *call)
{
	struct slot *slot = call->slot;

	slot->buffer = receive_buffer(call);
	slot->capacity = call->choice % 2 ? SIZE_MAX : call->bytes;
	if (call->choice % 2)
		check(shmbell_isend(call->group, call->to, call->tag, slot->buffer, call->bytes,
				    &slot->request));
	else if (call->member->claim && call->group == call->member->group)
		check(shmbell_irecv_claimed(call->group, &call->member->claim, slot->buffer,
					    call->bytes, &slot->request));
	else
		check(shmbell_irecv(call->group, call->from, call->wanted_tag,
				    call->choice & 2 ? 1 : SHMBELL_WHOLE_TAG, slot->buffer,
				    call->bytes, &slot->request));
}

static void finish_request(const struct call *call)
{
	struct slot *slot = call->slot;
	struct shmbell_completion done = { .result = -EAGAIN };

	/* Only a regroup cancels a collective. */
	if (call->choice % 4 == 2 && !slot->given)
		check(shmbell_request_cancel(call->group, slot->request));
	else if (call->choice % 4 == 3)
		check(shmbell_request_test_some(call->group, &slot->request, 1, &done, 1));
	else
		done.result = check(shmbell_request_wait(call->group, &slot->request, &done.status,
							 call->timeout_ns));
	if (!done.result && slot->capacity != SIZE_MAX)
		check_status(call, &done.status, slot->capacity);
}

static void use_request(const struct call *call)
{
	if (call->slot->request)
		finish_request(call);
	else if (call->tag == 3)
		start_collective(call);
	else
		start_request(call);
	call->slot->group = call->group;
	/* The sanitizer then reports any later use of it. */
	if (!call->slot->request) {
		free_buffer(call->group, call->slot->buffer);
		free(call->slot->given);
		call->slot->buffer = call->slot->given = NULL;
	}
}

static void probe(const struct call *call)
{
	struct shmbell_message **claim = &call->member->claim;
	struct shmbell_status status;
	size_t capacity = SIZE_MAX;
	void *data = NULL;
	int ret;

	if (call->choice % 2) {
		ret = shmbell_probe(call->group, call->from, call->wanted_tag, SHMBELL_WHOLE_TAG,
				    &status, call->timeout_ns);
	} else if (!*claim) {
		ret = shmbell_claim(call->group, call->from, call->wanted_tag, SHMBELL_WHOLE_TAG,
				    claim, &status, call->timeout_ns);
	} else if (call->choice % 8 == 6) {
		check(shmbell_discard(call->group, claim));
		return;
	} else {
		capacity = call->bytes;
		data = zeroed(capacity);
		ret = shmbell_recv_claimed(call->group, claim, data, capacity, &status,
					   call->timeout_ns);
	}
	if (!check(ret))
		check_status(call, &status, capacity);
	free(data);
}

static void use_bells(const struct call *call)
{
	uint32_t bells = 1U << call->tag | (call->choice & 16), rung;
	uint64_t features = 0;

	/* Where eventfds are real, the library would write to this one. */
	shmbell_features(call->group, &features);
	if (call->choice % 16 == 15 && (features & SHMBELL_FEATURE_MEMORY))
		check(shmbell_eventfd_out(call->group, call->choice & 32 ? -1 : 0, bells));
	else if (call->choice % 2)
		check(shmbell_ring(call->group, call->from < 0 ? SHMBELL_ALL_RANKS : call->to,
				   bells));
	else if (!check(shmbell_wait(call->group, bells, &rung, call->timeout_ns)))
		EXPECT(rung && !(rung & ~bells));
}

static void make_progress(const struct call *call)
{
	call_begins(0);
	check(call->choice % 4 == 3 ? shmbell_arm(call->group) : shmbell_progress(call->group));
}

static int use_a_word(const struct call *call, const void *data)
{
	uint64_t offset = call->tag % 4 * 8, old;

	if (call->choice % 3 == 1)
		return shmbell_put_signal(call->group, call->to, call->tag, data, call->bytes,
					  offset, 1, SHMBELL_SIGNAL_ADD, call->timeout_ns);
	if (call->choice % 3 == 2)
		return shmbell_compare_swap(call->group, call->to, offset, 0, 1, &old,
					    call->timeout_ns);
	return shmbell_wait_until(call->group, call->from, offset, SHMBELL_CMP_NE, 0, &old,
				  call->timeout_ns);
}

static void miscellany(const struct call *call)
{
	struct shmbell_peer_info info;
	void *data = zeroed(call->bytes);

	if (call->choice == 255)
		shmbell_interrupt(call->group);
	else if (call->choice >= 160)
		check(use_a_word(call, data));
	else if (call->choice % 3 == 1)
		check(shmbell_put(call->group, call->to, call->tag, data, call->bytes,
				  call->timeout_ns));
	else if (call->choice % 3 == 2)
		check(shmbell_get(call->group, call->to, call->tag, data, call->bytes,
				  call->timeout_ns));
	else if (!check(shmbell_peer_inspect(call->group, call->to, &info)))
		EXPECT(info.rank == (int32_t)call->to && info.state <= SHMBELL_PEER_DIED);
	free(data);
}

/* A request stays with its group, and the other calls are not for teams. */
static struct shmbell_group *choose_group(struct member *member, uint32_t tags,
					  void (*run)(const struct call *call))
{
	if (run == use_request && member->slot[tags / 64].request)
		return member->slot[tags / 64].group;
	if (member->team && tags & 48 &&
	    (run == send_message || run == receive_message || run == use_request ||
	     run == collective))
		return member->team;
	return member->group;
}

static void make_call(struct input *input, struct member *member,
		      void (*run)(const struct call *call))
{
	/* Around the limits of a slot, a whole record, a block, an eager message and a stage. */
	static const size_t sizes[] = { 0,     3,    8,	    8,	   16,
					47,    47,   200,   1023,  1023,
					4095,  8191, 16383, 40000, 128 * KIB - 1,
					200000 };
	static const int64_t timeouts[] = { 0, 0, 0, 20 * MICROSECOND, MILLISECOND, SECOND };
	uint32_t peer = take_below(input, 256), size = take_below(input, 256);
	uint32_t tags = take_below(input, 256);
	struct shmbell_group *group = choose_group(member, tags, run);
	uint32_t ranks = group ? (uint32_t)shmbell_ranks(group) : 1;
	struct call call = {
		.member = member,
		.group = group,
		.slot = &member->slot[tags / 64],
		.rank = (int)(peer % 16 % MEMBERS % ranks),
		.ranks = ranks,
		.tag = tags % 4,
		.wanted_tag = tags & 12 ? SHMBELL_ANY_TAG : tags % 4,
		.bytes = size >= 253 ? LONGEST : sizes[size % ARRAY_SIZE(sizes)] + size / 64,
	};

	call.to = peer / 16 == 15 ? member->peer : call.rank;
	call.from = peer / 16 < 6 ? SHMBELL_ANY_RANK : call.to;
	call.choice = take_below(input, 256);
	call.timeout_ns = call_begins(take_among(input, timeouts));
	if (call.group)
		run(&call);
}

void member_call(struct input *input, struct member *member)
{
	static void (*const calls[])(const struct call *call) = {
		send_message,
		send_message,
		send_message,
		receive_message,
		receive_message,
		receive_message,
		use_request,
		use_request,
		probe,
		use_bells,
		collective,
		collective,
		lend,
		lend,
		take_frame,
		take_frame,
		subscribe,
		make_progress,
		miscellany,
	};

	make_call(input, member, take_among(input, calls));
}

void member_collective(struct input *input, struct member *member)
{
	make_call(input, member, collective);
}

void member_loan(struct input *input, struct member *member)
{
	static void (*const calls[])(const struct call *call) = { lend, lend, take_frame,
								  take_frame, subscribe };

	make_call(input, member, take_among(input, calls));
}

static void send_longest(const struct call *call)
{
	struct call longest = *call;

	longest.bytes = LONGEST;
	send_message(&longest);
}

static void receive_longest(const struct call *call)
{
	struct call longest = *call;

	longest.bytes = LONGEST;
	longest.from = SHMBELL_ANY_RANK;
	receive_message(&longest);
}

void member_transfer(struct input *input, struct member *member, bool sending)
{
	make_call(input, member, sending ? send_longest : receive_longest);
}

void member_leave(struct member *member)
{
	shmbell_leave(member->group);
	leave_team(member);
	for (size_t i = 0; i < SLOTS; i++) {
		free(member->slot[i].buffer);
		free(member->slot[i].given);
	}
	free(member->collected);
	*member = (struct member){ 0 };
}
