// SPDX-License-Identifier: MIT
/* Groups attached to a loop. */
#include <sys/resource.h>

#include <shmbell/attach.h>

#include "loans.h"
#include "loops.h"
#include "requests.h"

#define ATTACH (MESSAGES | POLL)

static struct shmbell_loop *loop;

/* What the callbacks were told, such as "bells 4, 1:7, 1 died, ". */
static char story[4096];
static _Atomic int told, activities;
static uint32_t all_rung;
static shmbell_peer last_end;
static bool declining;
static void (*after_telling)(struct shmbell_group *g);

#define TELLS(expected) \
	(strcmp(story, expected) != 0 ? FAIL("the callbacks told '%s'", story) : (void)(*story = 0))

static void tell(struct shmbell_group *g, const char *what)
{
	size_t used = strlen(story);

	snprintf(story + used, sizeof(story) - used, "%s, ", what);
	if (after_telling)
		after_telling(g);
	counter_add(&told);
}

static void on_bells(void *g, uint32_t rung)
{
	all_rung |= rung;
	tell(g, text("bells %x", rung));
}

static void on_message(void *g, struct shmbell_message **message,
		       const struct shmbell_status *status)
{
	if (!declining) {
		void *data = allocate(status->bytes);

		OK(shmbell_recv_claimed(g, message, data, status->bytes, NULL, PATIENCE));
		CHECK(pattern_holds(data, status->bytes, status->tag) || status->bytes == 8);
		free(data);
	}
	tell(g, text("%d:%d", status->rank, (int)status->tag));
}

static void on_end(void *g, const struct shmbell_status *status)
{
	CHECK(status->flags == SHMBELL_STATUS_DIED || status->flags == SHMBELL_STATUS_LEFT);
	last_end = status->peer;
	tell(g,
	     text("%d %s", status->rank, status->flags == SHMBELL_STATUS_DIED ? "died" : "left"));
}

static void count_activity(void *g)
{
	counter_add(&activities);
}

#define CALLBACKS(g, ...)             \
	(&(struct shmbell_callbacks){ \
		.size = sizeof(struct shmbell_callbacks), .context = (g), __VA_ARGS__ })
#define TELLING                                                                  \
	.bells = has(BELLS) ? 0xf : 0, .on_bells = has(BELLS) ? on_bells : NULL, \
	.on_message = on_message, .on_end = on_end
#define ATTACHED(g, ...) attached(CALLBACKS(g, __VA_ARGS__))

static struct shmbell_group *attached(const struct shmbell_callbacks *callbacks)
{
	loop = loop ?: new_loop();
	OK(shmbell_loop_attach(loop, callbacks->context, callbacks));
	return callbacks->context;
}

static void finish(void)
{
	OK(shmbell_loop_destroy(loop));
	loop = NULL;
}

CASE(each_bell_calls_back_and_the_others_still_end_waits, ATTACH | BELLS)
{
	struct shmbell_group *g = JOIN(0, 2), *peer = JOIN(1, 2);

	OK(shmbell_ring(peer, 0, 0x80000003));
	ATTACHED(g, .bells = ~1U, .on_bells = on_bells);
	RUN_UNTIL(loop, all_rung == 0x80000002);
	CHECK_EQ(bells_rung(g), 1);
	for (uint32_t bell = 2; bell; bell <<= 1) {
		all_rung = 0;
		RUN_DRY(loop);
		OK(shmbell_ring(bell & 0xff ? g : peer, 0, bell));
		RUN_UNTIL(loop, all_rung);
		CHECK_EQ(all_rung, bell);
	}
	GIVES(-EAGAIN, wait_nothing(g, 0));
	finish();
}

static size_t size_of(int tag)
{
	static const size_t sizes[] = { 0, 1, 100, 1025, 20 * KIB, 300 * KIB, OVERSIZE };

	return tag < 21 ? sizes[tag % 7] : 16;
}

static void send_300(struct shmbell_group *g)
{
	for (int tag = 0; tag < 300; tag++)
		OK(put(g, 0, tag, size_of(tag)));
}

CASE(messages_of_all_sizes_call_back_in_order_and_then_the_leave, ATTACH)
{
	char expected[sizeof(story)], *at = expected;
	struct shmbell_group *g = ATTACHED(JOIN(0, 2, SMALL_STORE), TELLING);

	OK(shmbell_loop_start(loop));
	reap(SPAWN(send_300, 1, 2));
	counter_await(&told, 301);
	for (int tag = 0; tag < 300; tag++)
		at += sprintf(at, "1:%d, ", tag);
	sprintf(at, "1 left, ");
	TELLS(expected);
	CHECK_EQ(last_end, info_of(g, 1).peer);
	finish();
}

CASE(other_tags_and_posted_receives_are_left_to_the_caller, ATTACH)
{
	struct shmbell_group *g = ATTACHED(JOIN(0, 2), TELLING, .tag = 0x10, .mask = 0xf0);
	struct shmbell_group *peer = JOIN(1, 2);
	struct transfer posted = post(g, 1, 0x11, 100);

	for (int tag = 0xf; tag <= 0x12; tag++)
		OK(put(peer, 0, tag, 100));
	RUN_UNTIL(loop, told == 2);
	RUN_DRY(loop);
	TELLS("1:16, 1:18, ");
	RECEIVES(&posted, NULL, 1, 0x11, 100);
	OK(take_next(g, 1, 0xf, 100));
	finish();
}

CASE(a_message_that_is_not_taken_stays_first_and_is_never_lost, ATTACH)
{
	struct shmbell_group *g = ATTACHED(JOIN(0, 2), TELLING), *peer = JOIN(1, 2);

	declining = true;
	OK(put(peer, 0, 1, 100));
	OK(put(peer, 0, 2, 100));
	RUN_UNTIL(loop, told);
	RUN_DRY(loop);
	CHECK(!strstr(story, "1:2"));
	*story = '\0';
	declining = false;
	OK(put(peer, 0, 3, 100));
	RUN_UNTIL(loop, strstr(story, "1:3"));
	TELLS("1:1, 1:2, 1:3, ");

	declining = true;
	OK(put(peer, 0, 4, 100));
	OK(put(peer, 0, 5, 100));
	leave(peer);
	until_state(g, 1, SHMBELL_PEER_LEFT);
	RUN_UNTIL(loop, *story);
	RUN_DRY(loop);
	CHECK(!last_end);
	OK(shmbell_loop_detach(g));
	OK(take_next(g, 1, 4, 100));
	OK(take_next(g, 1, 5, 100));
	GIVES(-EPIPE, recv_nothing(g, 1, 0));
	finish();
}

static struct shmbell_message *kept;

static void keep(void *g, struct shmbell_message **message, const struct shmbell_status *status)
{
	kept = *message;
	*message = NULL;
}

CASE(a_claim_may_be_kept_and_received_later_by_a_request, ATTACH)
{
	struct shmbell_group *g = ATTACHED(JOIN(0, 2, SMALL_STORE), .on_message = keep);
	struct shmbell_group *peer = JOIN(1, 2);
	struct transfer sent = start_send(peer, 0, 5, OVERSIZE);
	struct transfer t = { .g = g, .data = allocate(OVERSIZE) };

	RUN_UNTIL(loop, kept);
	OK(shmbell_loop_detach(g));
	OK(shmbell_irecv_claimed(g, &kept, t.data, OVERSIZE, &t.request));
	RECEIVES(&t, peer, 1, 5, OVERSIZE);
	OK(collect(&sent, NULL));
	finish();
}

static struct shmbell_group *sender;

static void receive_from_sender(void *g, struct shmbell_message **message,
				const struct shmbell_status *status)
{
	struct transfer t = { .g = g, .data = allocate(LARGE) };

	/* It would have work if it had been asked to fill the store. */
	CHECK_EQ(progress(sender), 0);
	OK(shmbell_irecv_claimed(g, message, t.data, LARGE, &t.request));
	RECEIVES(&t, sender, 1, 5, LARGE);
	told++;
}

CASE(a_long_message_does_not_go_by_way_of_the_store, ATTACH)
{
	struct transfer sent;

	ATTACHED(JOIN(0, 2), .on_message = receive_from_sender);
	sender = JOIN(1, 2, STEPWISE);
	RUN_DRY(loop);
	sent = start_send(sender, 0, 5, LARGE);
	progress(sender);
	RUN_UNTIL(loop, told);
	OK(collect(&sent, NULL));
	finish();
}

CASE(every_end_comes_between_the_messages_of_its_rank, ATTACH | DEATHS)
{
	struct shmbell_group *g = JOIN(0, 2);
	struct shmbell_status status;

	visit(1, 2, 1, DIES);
	ATTACHED(g, TELLING);
	visit(1, 2, 0, LEAVES);
	visit(1, 2, 0, DIES);
	visit(1, 2, 2, LEAVES);
	visit(1, 2, 3, DIES);
	RUN_UNTIL(loop, told == 8);
	RUN_DRY(loop);
	TELLS("1:1, 1 died, 1 left, 1 died, 1:2, 1 left, 1:3, 1 died, ");

	/* The callbacks took neither the receives' report of the latest death nor the wait's. */
	GIVES(-ECONNRESET, shmbell_recv(g, SHMBELL_ANY_RANK, 9, NULL, 0, &status, 0));
	CHECK_EQ(status.peer, last_end);
	GIVES(-EAGAIN, recv_nothing(g, SHMBELL_ANY_RANK, 0));
	GIVES(-ECONNRESET, wait_nothing(g, 0));
	finish();
}

CASE(an_end_calls_back_though_a_receive_reported_it, ATTACH | DEATHS)
{
	struct shmbell_group *g = ATTACHED(JOIN(0, 2), .on_end = on_end);

	visit(1, 2, 0, DIES);
	GIVES(-ECONNRESET, recv_nothing(g, SHMBELL_ANY_RANK, PATIENCE));
	RUN_UNTIL(loop, told);
	RUN_DRY(loop);
	TELLS("1 died, ");
	finish();
}

CASE(a_death_survives_among_more_ends_than_are_told_apart, ATTACH | DEATHS)
{
	ATTACHED(JOIN(0, 2), .on_end = on_end);
	visit(1, 2, 0, DIES);
	for (int i = 0; i < 40; i++)
		OK(TRY_JOIN(1, 2));
	RUN_UNTIL(loop, told >= 33);
	CHECK(!strncmp(story, "1 died, 1 left, ", 16));
	CHECK(!strstr(story + 8, "died"));
	finish();
}

CASE(a_last_ring_comes_before_the_end, ATTACH | BELLS)
{
	ATTACHED(JOIN(0, 2), TELLING);
	for (int i = 1; i <= 20; i++) {
		struct shmbell_group *peer = JOIN(1, 2);

		OK(shmbell_ring(peer, 0, 2));
		leave(peer);
		RUN_UNTIL(loop, told == 2 * i);
		TELLS("bells 2, 1 left, ");
	}
	finish();
}

static void feed_itself(struct shmbell_group *g)
{
	*story = '\0';
	OK(put(g, 0, 1, 16));
}

CASE(endless_messages_hold_up_no_end_timer_or_request, ATTACH)
{
	struct shmbell_group *g = ATTACHED(JOIN(0, 3, SMALL_STORE), TELLING, .mask = 2);
	struct shmbell_group *peer = JOIN(1, 3);
	struct transfer sent = start_send(peer, 0, 2, OVERSIZE), posted = post(g, 1, 2, OVERSIZE);
	_Atomic int expired = 0;

	after_telling = feed_itself;
	feed_itself(g);
	OK(TRY_JOIN(2, 3));
	OK(shmbell_timer_start(loop, new_timer(loop, count_timer, &expired), MS, 0));
	RUN_UNTIL(loop, last_end && expired);
	RUN_UNTIL(loop, !pending(&sent));
	free(sent.data);
	RECEIVES(&posted, NULL, 1, 2, OVERSIZE);
	finish();
}

static void send_and_receive_oversize(struct shmbell_group *g)
{
	struct transfer sent = start_send(g, 0, 1, OVERSIZE);

	reach(1);
	OK(collect(&sent, NULL));
	reach(2);
	OK(take(g, 0, 2, LARGE));
	reach(3);
	idle(g);
}

CASE(requests_advance_while_the_caller_makes_no_call, ATTACH)
{
	struct shmbell_group *g = JOIN(0, 2, SMALL_STORE);
	struct transfer posted, sent;

	loop = new_loop();
	OK(shmbell_loop_attach(loop, g, NULL));
	OK(shmbell_loop_start(loop));
	SPAWN(send_and_receive_oversize, 1, 2, SMALL_STORE);
	await(1);
	/* The offer is here and its sender waits, so only posting the receive can wake the loop. */
	EVENTUALLY(rests(BRIEF));
	posted = post(g, 1, 1, OVERSIZE);
	await(2);
	sent = start_send(g, 1, 2, LARGE);
	await(3);
	RECEIVES(&posted, NULL, 1, 1, OVERSIZE);
	OK(collect(&sent, NULL));
	EVENTUALLY(rests(100 * MS));
	finish();
}

static int (*attempt)(struct shmbell_group *g);
static struct transfer awaited;
static bool succeeded;

static void try_again(void *g)
{
	succeeded = succeeded || attempt(g) != -EAGAIN;
}

static int test_awaited(struct shmbell_group *g)
{
	return pending(&awaited) ? -EAGAIN : 0;
}

static int take_frame(struct shmbell_group *g)
{
	return take_any(g, 0);
}

static int try_barrier(struct shmbell_group *g)
{
	return shmbell_barrier(g, 0);
}

/* on_activity tries @call in vain until @action, and with success after it. */
#define NOTICES(call, action)               \
	({                                  \
		attempt = call;             \
		succeeded = false;          \
		try_again(g);               \
		RUN_DRY(loop);              \
		CHECK(!succeeded);          \
		action;                     \
		RUN_UNTIL(loop, succeeded); \
	})

CASE(activity_tells_of_requests_frames_and_collectives, ATTACH | LOANS | COLLECTIVES)
{
	struct shmbell_group *g = ATTACHED(JOIN(0, 2, LENDING), .on_activity = try_again);
	struct shmbell_group *peer = JOIN(1, 2, LENDING);

	awaited = post(g, 1, 1, 100);
	NOTICES(test_awaited, OK(put(peer, 0, 1, 100)));
	CHECK(pattern_holds(awaited.data, 100, 1));
	OK(shmbell_irecv(g, 1, 1, SHMBELL_WHOLE_TAG, awaited.data, 100, &awaited.request));
	NOTICES(test_awaited, OK(shmbell_request_cancel(g, awaited.request)));
	free(awaited.data);
	NOTICES(take_frame, GIVES(1, emit(peer, 0, 1, SMALL)));
	NOTICES(try_barrier, OK(shmbell_barrier(peer, PATIENCE)));

	/* One that is complete from the start. */
	RUN_DRY(loop);
	awaited = start_send(g, 1, 2, 16);
	attempt = test_awaited;
	succeeded = false;
	RUN_UNTIL(loop, succeeded);
	free(awaited.data);
	finish();
}

CASE(an_idle_attached_group_wakes_nobody, ATTACH | BELLS)
{
	struct shmbell_group *g =
		ATTACHED(JOIN(0, 2), TELLING, .mask = 2, .on_activity = count_activity);
	struct shmbell_group *peer = JOIN(1, 2);

	OK(shmbell_loop_start(loop));
	OK(put(peer, 0, 1, 16));
	OK(put(peer, 0, 2, 16));
	OK(shmbell_ring(peer, 0, 0x11));
	counter_await(&told, 2);
	shmbell_interrupt(g);
	EVENTUALLY(rests(100 * MS));
	CHECK_GE(activities, 1);
	finish();
}

static void echo(struct shmbell_group *g)
{
	for (int i = 0; i < 300; i++) {
		OK(take(g, 0, 2, 16));
		OK(put(g, 0, 1, 16));
		OK(put(g, 0, 2, 16));
	}
}

CASE(blocking_calls_go_on_beside_the_loops_thread, ATTACH)
{
	struct shmbell_group *g = ATTACHED(JOIN(0, 2), TELLING, .tag = 1, .mask = UINT64_MAX);

	OK(shmbell_loop_start(loop));
	SPAWN(echo, 1, 2);
	for (int i = 1; i <= 300; i++) {
		OK(put(g, 1, 2, 16));
		OK(take(g, 1, 2, 16));
		counter_await(&told, i);
	}
	counter_await(&told, 301);
	finish();
}

CASE(a_one_thread_group_is_attached_and_left_beside_the_loops_thread, ATTACH | BELLS)
{
	struct shmbell_group *g = JOIN(0, 2, .flags = SHMBELL_ONE_THREAD);

	loop = new_loop();
	OK(shmbell_loop_start(loop));
	SPAWN(send_300, 1, 2);
	while (told < 300) {
		int before = told;

		ATTACHED(g, .bells = 1, .on_bells = on_bells, .on_message = on_message);
		counter_await(&told, before < 300 ? before + 1 : 300);
		OK(shmbell_loop_detach(g));
	}
	CHECK_EQ(told, 300);
	ATTACHED(g, TELLING);
	leave(g);
	finish();
}

static void detach(struct shmbell_group *g)
{
	OK(shmbell_loop_detach(g));
}

static void leave_now(struct shmbell_group *g)
{
	leave(g);
}

static void attach_anew(struct shmbell_group *g)
{
	detach(g);
	ATTACHED(g, TELLING);
}

/* Rank 1 leaves behind a ring, two messages and its end. */
static struct shmbell_group *with_four_things_to_tell(void)
{
	struct shmbell_group *g = ATTACHED(JOIN(0, 2), TELLING), *peer = JOIN(1, 2);

	OK(shmbell_ring(peer, 0, 1));
	OK(put(peer, 0, 1, 16));
	OK(put(peer, 0, 2, 16));
	leave(peer);
	until_state(g, 1, SHMBELL_PEER_LEFT);
	told = 0;
	*story = '\0';
	return g;
}

static void (*action)(struct shmbell_group *g);
static int act_at;

static void act_in_turn(struct shmbell_group *g)
{
	if (told + 1 == act_at)
		action(g);
}

CASE(any_callback_may_detach_leave_or_attach_anew, ATTACH | BELLS)
{
	void (*const actions[])(struct shmbell_group *) = { detach, leave_now, attach_anew };

	after_telling = act_in_turn;
	for (int i = 0; i < 12; i++) {
		struct shmbell_group *g = with_four_things_to_tell();

		action = actions[i / 4];
		act_at = 1 + i % 4;
		RUN_UNTIL(loop, told >= act_at);
		RUN_DRY(loop);
		CHECK_EQ(told, action == attach_anew ? 4 : act_at);
		if (action == detach) {
			CHECK_EQ(wait_nothing(g, 0), strstr(story, "bells") ? -EAGAIN : 0);
			for (int tag = 1; tag <= 2; tag++)
				if (!strstr(story, text("1:%d", tag)))
					OK(take_next(g, 1, tag, 16));
		}
		if (action != leave_now)
			leave(g);
	}
	finish();
}

CASE(detach_leave_and_destroy_work_in_any_order, ATTACH | BELLS)
{
	int descriptors = count_descriptors();
	struct shmbell_group *g = with_four_things_to_tell();

	finish();
	GIVES(-ENOENT, shmbell_loop_detach(g));
	CHECK_EQ(bells_rung(g), 1);
	OK(take_next(g, 1, 1, 16));
	leave(g);

	leave(with_four_things_to_tell());
	RUN_DRY(loop);
	CHECK_EQ(told, 0);
	finish();
	CHECK_EQ(count_descriptors(), descriptors);
}

static void stay_active(void *slow)
{
	stay(slow);
}

CASE(a_leave_waits_for_the_running_callback, ATTACH)
{
	struct shmbell_group *g = JOIN(0, 1);
	struct slow slow = { .loop = new_loop() };

	OK(shmbell_loop_attach(slow.loop, g, CALLBACKS(&slow, .on_activity = stay_active)));
	catch_staying(&slow);
	leave(g);
	CHECK_EQ(slow.returned, slow.entered);
	OK(shmbell_loop_destroy(slow.loop));
}

CASE(one_loop_serves_several_groups, ATTACH)
{
	struct shmbell_group *a = ATTACHED(JOIN(0, 2), TELLING), *b = ATTACHED(JOIN(1, 2), TELLING);

	OK(put(a, 1, 1, 16));
	RUN_UNTIL(loop, told == 1);
	OK(put(b, 0, 2, 16));
	leave(b);
	RUN_UNTIL(loop, told == 3);
	TELLS("0:1, 1:2, 1 left, ");
	finish();
}

CASE(a_refused_attach_changes_nothing, ATTACH | BELLS | EVENTFD)
{
	struct {
		struct shmbell_callbacks known;
		uint64_t later;
	} longer = { { .size = sizeof(longer) }, 1 };
	struct shmbell_group *g = JOIN(0, 1);
	struct rlimit old, limit;
	int descriptors;

	loop = new_loop();
	descriptors = count_descriptors();
	OK(shmbell_ring(g, 0, 3));
	GIVES(-EINVAL, shmbell_loop_attach(NULL, g, NULL));
	GIVES(-EINVAL, shmbell_loop_attach(loop, NULL, NULL));
	GIVES(-EINVAL, shmbell_loop_attach(loop, g, &(struct shmbell_callbacks){}));
	GIVES(-EINVAL, shmbell_loop_attach(loop, g, CALLBACKS(g, .bells = 1)));
	GIVES(-EINVAL, shmbell_loop_attach(loop, g, CALLBACKS(g, .on_bells = on_bells)));
	GIVES(-E2BIG, shmbell_loop_attach(loop, g, &longer.known));

	SYS(getrlimit(RLIMIT_NOFILE, &old));
	limit = (struct rlimit){ descriptors + 10, old.rlim_max };
	SYS(setrlimit(RLIMIT_NOFILE, &limit));
	GIVES(-EMFILE,
	      shmbell_loop_attach(loop, g, CALLBACKS(g, .bells = ~0U, .on_bells = on_bells)));
	SYS(setrlimit(RLIMIT_NOFILE, &old));
	CHECK_EQ(count_descriptors(), descriptors);
	CHECK_EQ(bells_rung(g), 3);

	longer.later = 0;
	OK(shmbell_loop_attach(loop, g, &longer.known));
	GIVES(-EBUSY, shmbell_loop_attach(loop, g, NULL));
	SAYS("attached already");
	OK(shmbell_loop_detach(g));
	GIVES(-ENOENT, shmbell_loop_detach(g));
	finish();
}

CASE(a_forked_child_cannot_detach_its_parents_group, ATTACH | BELLS)
{
	struct shmbell_group *g = ATTACHED(JOIN(0, 1), TELLING);
	pid_t child = SYS(fork());
	int status;

	if (!child) {
		GIVES(-ECHILD, shmbell_loop_detach(g));
		GIVES(-ECHILD, shmbell_loop_attach(new_loop(), g, NULL));
		shmbell_leave(g);
		_exit(0);
	}
	SYS(waitpid(child, &status, 0));
	CHECK_EQ(status, 0);
	OK(shmbell_ring(g, 0, 8));
	RUN_UNTIL(loop, all_rung == 8);
	finish();
}
