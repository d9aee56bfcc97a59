// SPDX-License-Identifier: MIT
/* The control messages of ucx:, to rank 0 and from it, and then packets from whoever those have let in. */
#include "network.h"

#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "transport/ucx/ucx.h"
#include "base/error.h"
#include "base/fork.h"
#include "bootstrap/protocol.h"
#include "group/group.h"
#include "region/passing.h"

#define LINES 8
#define CONTACT_BYTES (sizeof(struct contact) + 8) /* with the address that ucp.c gives */
#define OWN_MACHINE 1 /* the id that a region gets where all random numbers are 0 */
#define NOTICE_KINDS 7 /* these two are as in roll.c */
#define NOTICE_KNOWN 3

static struct roster_sizes sizes;
static uint32_t eager_bytes; /* a joiner checks that its own record comes back as it was */
static int listener;

/* Our ends of the connections, and the other ends of those that have yet to be accepted. */
static int lines[LINES], callers[LINES];
static unsigned int line_count, caller_count, accepted;

int __wrap_socket_listen(const struct socket_address *address UNUSED, int fds[HOST_ADDRESSES_MAX])
{
	listener = private_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	fds[0] = listener;
	return 1;
}

int __wrap_socket_accept(int fd)
{
	eventfd_t count;

	eventfd_read(fd, &count);
	return accepted < caller_count ? private_fd(callers[accepted++]) : -EAGAIN;
}

static void say(struct input *input, int line, struct control *control)
{
	pass_send(line, control, take_damage(input, control, control->bytes), -1);
}

static void say_ask(struct input *input, int line)
{
	uint32_t choice = take_below(input, 256);
	struct ask ask = {
		.control = { CONTROL_ASK, sizeof(ask) },
		.version = PROTOCOL_VERSION,
		.flags = choice < 192 ? 0 : choice / 8 % 4,
		.rank = choice & 128 ? (int32_t)choice % (MOST_RANKS + 1) : SHMBELL_ANY_RANK,
		.scheme = ROSTER_UCX,
		.sizes = sizes,
		.job = choice % 8 == 7 ? choice / 64 : 0,
	};

	take_damage(input, &ask, sizeof(ask));
	pass_send(line, &ask, sizeof(ask), -1);
}

static void say_answer(struct input *input, int line, int rank)
{
	struct answer answer = {
		.control = { CONTROL_ANSWER, sizeof(answer) },
		.rank = rank,
		.sizes = sizes,
		.pid_space = 1,
		.pid = 1,
		.holder.word = holder_word(1, SHMBELL_HOLDER_HELD),
	};

	if (take_below(input, 16) == 15)
		answer.verdict = take_below(input, VERDICT_SCHEME + 1);
	say(input, line, &answer.control);
}

static void say_record(struct input *input, int line, int rank, uint32_t holder, uint64_t machine)
{
	struct record *record = zeroed(sizeof(*record) + CONTACT_BYTES);

	record->rank = (uint32_t)rank;
	record->holder.word = holder;
	record->pid_space = record->pid = 1;
	*(struct contact *)(void *)record->data = (struct contact){ machine, 0, eager_bytes };
	record->order = rank;
	record->receiver = holder / 8 % 2;
	record->control.kind = CONTROL_RECORD;
	record->control.bytes = sizeof(*record) + (word_held(holder) ? CONTACT_BYTES : 0);
	say(input, line, &record->control);
	free(record);
}

/* Mostly one to itself; or that of some other ranks, or of the rank under test. */
static uint64_t take_machine(struct input *input, int rank)
{
	uint32_t choice = take_below(input, 8);

	return OWN_MACHINE + (choice < 4 ? 2 + (uint64_t)rank : choice % 2);
}

static void say_notice(struct input *input, int line, uint32_t kind, uint32_t value,
		       uint32_t detail)
{
	struct {
		struct control control;
		uint32_t kind, value, detail;
	} notice = { { CONTROL_MESSAGE, sizeof(notice) }, kind, value, detail };

	say(input, line, &notice.control);
}

/* All that rank 0 says to a joiner. */
int __wrap_socket_connect(const struct socket_address *address UNUSED, int64_t deadline UNUSED)
{
	uint32_t held = holder_word(1, SHMBELL_HOLDER_HELD);
	int fd, line;

	if (line_count == LINES)
		return fail(ECONNREFUSED, "nobody listens there");
	fd = private_fd(serial_pair(&line));
	lines[line_count++] = line;
	say_answer(script, line, 1);
	say_answer(script, line, 1);
	for (int rank = 0; rank < (int)sizes.ranks; rank++)
		say_record(script, line, rank, held + (rank > 1 ? take_below(script, 7) : 0),
			   rank == 1 ? OWN_MACHINE : take_machine(script, rank));
	say(script, line, &(struct control){ CONTROL_READY, sizeof(struct control) });
	if (take_below(script, 8) < 7)
		say_notice(script, line, NOTICE_KNOWN, 0, 0);
	return fd;
}

static void call_hub(struct input *input)
{
	struct record claim = { .control = { CONTROL_CLAIM, sizeof(claim) } };
	int line;

	if (line_count == LINES || listener < 0)
		return;
	callers[caller_count++] = serial_pair(&line);
	lines[line_count++] = line;
	eventfd_write(listener, 1);
	say_ask(input, line);
	say(input, line, &claim.control);
	say_record(input, line, 0, holder_word(1, SHMBELL_HOLDER_HELD),
		   take_machine(input, (int)line_count));
}

static void speak(struct input *input)
{
	uint32_t choice = take_below(input, 256);
	int line = line_count ? lines[choice / 8 % line_count] : -1;
	struct leaving leaving = { { CONTROL_LEAVING, sizeof(leaving) }, { 1, { choice / 16 } } };
	uint32_t roll = to_ucx(member.group->ep->transport)->roll.number, number;

	switch (choice % 8) {
	case 0 ... 2:
		number = take_below(input, 16);
		say_record(input, line, (int)(choice / 64), number,
			   take_machine(input, (int)(choice / 64)));
		break;
	case 3 ... 5:
		number = take_below(input, 256);
		say_notice(input, line, number % (NOTICE_KINDS + 1),
			   number & 8 ? roll : choice / 64, number / 16);
		break;
	case 6:
		say(input, line, &leaving.control);
		break;
	default:
		shutdown(line, SHUT_RDWR);
	}
}

/* What the background thread would do. A client is accepted in one turn, and heard in the next. */
static void take_turn(void)
{
	serial_run_services();
	serial_run_services();
}

/* The hello that most inputs would otherwise have to find. */
static void say_hellos(void)
{
	static const uint8_t hello[] = { 1, WIRE_HELLO, 1 };
	const struct endpoint *ep = member.group->ep;

	for (int rank = 0; rank < MOST_RANKS; rank++)
		if (rank < ep->ranks && ep->peers[rank].transport != ep->shared)
			recipes_add(&(struct input){ hello, sizeof(hello) }, rank);
}

/* Messages that are long enough for puts. It takes one to make the connection for the next. */
static void transfer(struct input *input, int rank)
{
	static const uint8_t rts[] = { 2, WIRE_RTS, 64, 8 };
	bool sending = take_bool(input);

	for (int i = 0; i < 3; i++) {
		if (!sending)
			recipes_add(&(struct input){ rts, sizeof(rts) }, rank);
		member_transfer(input, &member, sending);
	}
}

static void step(struct input *input)
{
	uint32_t choice = take_below(input, 256);

	switch (choice % 16) {
	case 0 ... 3:
		member_call(input, &member);
		return;
	case 4:
		member_loan(input, &member);
		return;
	case 5:
		if (choice < 192)
			member_collective(input, &member);
		else
			transfer(input, (int)(choice / 16 % MOST_RANKS));
		return;
	case 6 ... 10:
		recipes_add(input, (int)(choice / 16 % MOST_RANKS));
		return;
	case 11:
		machine_misbehave(input);
		break;
	case 12:
		call_hub(input);
		break;
	case 13:
		speak(input);
		break;
	case 14:
		ucp_misbehave(input);
		break;
	default:
		serial_now += MILLISECOND << choice / 32;
	}
	take_turn();
	if (choice & 16)
		say_hellos();
}

static void run(struct input *input, int rank)
{
	struct shmbell_config config = take_config(input);
	uint32_t choice = take_below(input, 256);
	bool calm = choice & 16; /* all join properly, so that collectives can get far */
	int ret;

	config.rank = rank && (choice & 1) ? SHMBELL_ANY_RANK : rank;
	config.flags = rank && (choice & 2) ? SHMBELL_ATTACH : 0;
	config.memory_bytes = choice & 4 ? 4 * KIB : 0;
	sizes = (struct roster_sizes){ .ranks = (uint32_t)config.ranks,
				       .memory_bytes = config.memory_bytes };
	eager_bytes = (uint32_t)(config.store_bytes / 4);
	listener = -1;
	ucp_reset(input);
	ret = shmbell_join("ucx:unused:1", &config, &member.group);
	if (!expect_result(ret, EACCES, EBUSY, ECONNRESET, EEXIST, EINVAL, ENOENT, ENOMEM, EPROTO,
			   ETIMEDOUT, EUSERS)) {
		EXPECT(member.group->ep->ranks <= MAX_GROUP_RANKS &&
		       member.group->ep->rank < member.group->ep->ranks);
		for (int other = 1; !rank && other < config.ranks && (calm || !(choice & 8));
		     other++)
			call_hub(calm ? &(struct input){ input->data, 0 } : input);
		take_turn();
		if (calm || choice < 192)
			say_hellos();
		for (int i = 0; calm && i < 3; i++)
			member_collective(input, &member);
		for (int i = 0; i < MOST_STEPS && input->left; i++)
			step(input);
	}
	member_leave(&member);
	while (accepted < caller_count)
		close(callers[accepted++]);
	while (line_count)
		close(lines[--line_count]);
	accepted = caller_count = 0;
}

void fuzz_ucx_hub(struct input *input)
{
	run(input, 0);
}

void fuzz_ucx_member(struct input *input)
{
	run(input, 1);
}
