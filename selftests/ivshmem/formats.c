// SPDX-License-Identifier: MIT
/* Formatting across kernels, and what a guest makes of a header that is not as it should be. */
#include <linux/shmbell.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <shmbell/device.h>

#include "../lib/suite.h"
#include "support/device.h"
#include "support/guests.h"

/* A label is part of the header, so it goes with that. */
#define BY_NAME "device:" PCI_NAME
#define READY 1
#define DEVICE_BYTES (128 * MIB)
#define SIZES .common_bytes = (64 * KIB)

/* The server's third message brings the memory. The connection gives us a @claim. */
static struct shmbell_header *map_header(int *claim)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	int connection = SYS(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)), memory;
	int64_t numbers[2];
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(memory))];
	} control = {};
	struct msghdr message = {
		.msg_iov = &(struct iovec){ numbers, sizeof(*numbers) },
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};
	void *header;

	snprintf(name.sun_path, sizeof(name.sun_path), "%s", strchr(address, '/'));
	SYS(connect(connection, (struct sockaddr *)&name, sizeof(name)));
	CHECK_EQ(recv(connection, numbers, sizeof(numbers), MSG_WAITALL), sizeof(numbers));
	*claim = (int)(numbers[1] % SHMBELL_MAX_STATIONS);
	CHECK_EQ(recvmsg(connection, &message, 0), sizeof(*numbers));
	CHECK_EQ(control.header.cmsg_type, SCM_RIGHTS);
	memcpy(&memory, CMSG_DATA(&control.header), sizeof(memory));
	header = mmap(NULL, DEVICE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
	CHECK(header != MAP_FAILED);
	return header;
}

static void wait_until_stale(int rank)
{
	struct shmbell_group *g = JOIN(rank, 3, SIZES);
	char *memory = shmbell_memory(g, SHMBELL_COMMON, NULL);
	struct background job;

	block(&job, wait_nothing, g);
	OK_OR(-ESTALE, put(g, 0, READY, 0));
	FINISHES(-ESTALE, &job);
	CHECK(mentions(job.error, "formatted again"));
	GIVES(-ESTALE, put(g, 0, READY, 0));
	memset(memory, 1, 64 * KIB);
	leave(g);
}

static void format_is_refused(int unused)
{
	GIVES(-EBUSY, shmbell_format(address, CONFIG(0, 2), 0));
	SAYS("rank 1");
}

static void format_by_force(int unused)
{
	OK(shmbell_format(address, CONFIG(0, 3, SIZES), SHMBELL_FORMAT_FORCE));
}

static void echo_a_ring(int rank)
{
	struct shmbell_group *g = JOIN(rank, 3, SIZES);

	CHECK_EQ(bells_rung(g), 1);
	leave(g);
}

static void format_for_two(int unused)
{
	OK(shmbell_format(address, CONFIG(0, 2), 0));
}

static void finds_two_ranks(int unused)
{
	GIVES(-EINVAL, TRY_JOIN(0, 3, SIZES));
	CHECK_EQ(shmbell_ranks(JOIN(1, 0, .flags = SHMBELL_ATTACH)), 2);
}

CASE(a_rank_in_any_guest_holds_off_a_format, BELLS)
{
	struct shmbell_group *g = JOIN(0, 3, SIZES);
	int job = start_in(0, echo_a_ring, 1);

	until_state(g, 1, SHMBELL_PEER_HELD);
	leave(g);
	format_is_refused(0);
	for (int guest = 0; guest < GUESTS; guest++)
		SUCCEEDS(start_in(guest, format_is_refused, 0));

	OK(shmbell_join(address, CONFIG(0, 3, SIZES), &g));
	OK(shmbell_ring(g, 1, 1));
	SUCCEEDS(job);
	shmbell_leave(g);
	SUCCEEDS(start_in(1, format_for_two, 0));
	SUCCEEDS(start_in(0, finds_two_ranks, 0));
}

/* @formatter is a guest, or else the host. */
static void all_go_stale(int formatter)
{
	struct shmbell_group *g = JOIN(0, 3, SIZES);
	struct background waiting;
	int jobs[GUESTS];

	for (int guest = 0; guest < GUESTS; guest++)
		jobs[guest] = start_in(guest, wait_until_stale, guest + 1);
	for (int guest = 0; guest < GUESTS; guest++)
		OK(take(g, guest + 1, READY, 0));
	block(&waiting, wait_nothing, g);
	if (formatter < GUESTS)
		SUCCEEDS(start_in(formatter, format_by_force, 0));
	else
		format_by_force(0);
	FINISHES(-ESTALE, &waiting);
	for (int guest = 0; guest < GUESTS; guest++)
		SUCCEEDS(jobs[guest]);
	leave(g);

	/* The old members' ends and stores have left no trace. */
	OK(shmbell_join(address, CONFIG(0, 3, SIZES), &g));
	CHECK_EQ(info_of(g, 0).generation, 1);
	for (int guest = 0; guest < GUESTS; guest++)
		CHECK_EQ(info_of(g, guest + 1).state, SHMBELL_PEER_NEVER_HELD);
	CHECK(!memchr(shmbell_memory(g, SHMBELL_COMMON, NULL), 1, 64 * KIB));
	shmbell_leave(g);
}

CASE(a_forced_format_from_anywhere_makes_all_members_stale, ALL_CALLS)
{
	for (int formatter = 0; formatter <= GUESTS; formatter++)
		all_go_stale(formatter);
}

static void randomise(void *data, size_t bytes)
{
	static uint64_t state;

	state = state ?: test_seed();
	for (size_t i = 0; i < bytes / 4; i++)
		((volatile uint32_t *)data)[i] = (uint32_t)random_next(&state);
}

static void seal(struct shmbell_header_format *format)
{
	format->check = SHMBELL_CHECK_BASIS;
	for (size_t i = 2; i < sizeof(*format) / 4; i++)
		format->check = (format->check ^ ((uint32_t *)format)[i]) * SHMBELL_CHECK_PRIME;
}

enum damage {
	BLANK,
	RANDOM,
	RANDOM_AFTER_THE_MAGIC,
	ONE_BIT,
	OTHER_VERSION,
	FROM_A_LARGER_DEVICE,
	TOO_MANY_RANKS,
	ENDLESS_LABEL,
	DAMAGES
};

static void spoil(struct shmbell_header *header, enum damage damage)
{
	struct shmbell_header_format *format = &header->format;

	if (damage == BLANK)
		memset(header, 0, sizeof(*header));
	if (damage == RANDOM || damage == RANDOM_AFTER_THE_MAGIC)
		randomise(header, sizeof(*header));
	if (damage == RANDOM_AFTER_THE_MAGIC)
		format->magic = SHMBELL_MAGIC;
	format->shape.params[0] ^= damage == ONE_BIT;
	format->version += damage == OTHER_VERSION;
	if (damage == FROM_A_LARGER_DEVICE)
		format->shape.bytes = 1ULL << 40;
	if (damage == TOO_MANY_RANKS)
		format->shape.ranks = SHMBELL_MAX_RANKS + 1;
	if (damage == ENDLESS_LABEL)
		memset(format->label, 'x', sizeof(format->label));
	if (damage > ONE_BIT)
		seal(format);
}

static void is_refused_at(const char *at, enum damage damage)
{
	GIVES(damage <= RANDOM ? -ENOMEDIUM : -EPROTO, try_join(at, CONFIG(0, 2)));
	SAYS("shmbell format");
}

static void is_refused(int damage)
{
	is_refused_at(BY_NAME, damage);
	GIVES(-ENODEV, TRY_JOIN(0, 2));
	if (damage == RANDOM_AFTER_THE_MAGIC) {
		unbind_device();
		restore_device();
		is_refused_at(BY_NAME, damage);
	}
}

static void format_cures(int unused)
{
	GIVES(-ENOTEMPTY, shmbell_format(BY_NAME, CONFIG(0, 1), 0));
	OK(shmbell_format(BY_NAME, CONFIG(0, 1), SHMBELL_FORMAT_FORCE));
	workout(JOIN_AT(BY_NAME, 0, 1));
}

static void try_each_damage(struct shmbell_header *header, const struct shmbell_header *good)
{
	char unprepared[SHMBELL_ADDRESS_BYTES];

	/* A join at the case's own address would format it first. */
	memcpy(unprepared, address, sizeof(unprepared));
	for (int damage = 0; damage < DAMAGES; damage++) {
		*header = *good;
		spoil(header, damage);
		is_refused_at(unprepared, damage);
		SUCCEEDS(start_in(damage % GUESTS, is_refused, damage));
		if (damage == RANDOM || damage == RANDOM_AFTER_THE_MAGIC)
			SUCCEEDS(start_in(damage % GUESTS, format_cures, 0));
	}
}

/* In a child, so that the later tests get their label back even if this one fails. */
static void with_header(void (*run)(struct shmbell_header *, const struct shmbell_header *good))
{
	static struct shmbell_header good;
	struct shmbell_header *header;
	int claim, status;
	pid_t child;

	prepare_group(CONFIG(0, 2));
	header = map_header(&claim);
	good = *header;
	child = SYS(fork());
	if (!child) {
		run(header, &good);
		_exit(0);
	}
	SYS(waitpid(child, &status, 0));
	memset(header, 0, DEVICE_BYTES);
	*header = good;
	CHECK_EQ(status, 0);
}

CASE(stale_and_random_content_is_refused_until_a_forced_format, ALL_CALLS)
{
	with_header(try_each_damage);
}

static void plain_format_gives(int result)
{
	GIVES(result, shmbell_format(BY_NAME, CONFIG(0, 2), 0));
}

static void larger_format_gives(int result)
{
	GIVES(result, shmbell_format(BY_NAME, CONFIG(0, 2, .common_bytes = 4 * MIB), 0));
}

static void nothing_writes_it(int unused)
{
	unbind_device();
	restore_device();
	GIVES(-ENOMEDIUM, try_join(BY_NAME, CONFIG(0, 2)));
	plain_format_gives(-ENOTEMPTY);
	SAYS("unknown data");
}

static void try_unknown_data(struct shmbell_header *header, const struct shmbell_header *good)
{
	char *bytes = (char *)header;
	size_t end = SHMBELL_HEADER_BYTES + good->format.shape.bytes;

	memset(header, 0, DEVICE_BYTES);
	bytes[DEVICE_BYTES - 1] = 1;
	SUCCEEDS(start_in(0, plain_format_gives, -ENOTEMPTY));
	bytes[DEVICE_BYTES - 1] = 0;
	SUCCEEDS(start_in(1, plain_format_gives, 0));

	/* Beyond the run, until a run has covered it. */
	bytes[end] = 1;
	SUCCEEDS(start_in(0, plain_format_gives, 0));
	SUCCEEDS(start_in(0, larger_format_gives, -ENOTEMPTY));
	CHECK(bytes[end]);
	bytes[end] = 0;
	SUCCEEDS(start_in(0, larger_format_gives, 0));
	bytes[end] = 1;
	SUCCEEDS(start_in(1, plain_format_gives, 0));
	SUCCEEDS(start_in(1, larger_format_gives, 0));

	/* As a format that was cut off leaves it. */
	header->format.magic = 0;
	header->claim[0] = SHMBELL_CLAIM_ALL;
	bytes[end] = 1;
	SUCCEEDS(start_in(0, plain_format_gives, 0));

	pattern_fill(bytes, 128 * KIB, 1);
	SUCCEEDS(start_in(1, nothing_writes_it, 0));
	CHECK(pattern_holds(bytes, 128 * KIB, 1));
}

CASE(a_plain_format_in_a_guest_overwrites_only_what_is_blank_or_ours, 0)
{
	with_header(try_unknown_data);
}

/* The control group has more ranks than this one. */
static void reaches_the_control_group(int unused)
{
	GIVES(-EBUSY, try_join("device:" CONTROL_PCI_NAME,
			       CONFIG(JOBS_RANK(0), 0, .flags = SHMBELL_ATTACH)));
	mount_only_node(PCI_NODE, PCI_NODE, 0600);
	GIVES(-ENODEV, try_join("device:" CONTROL_PCI_NAME, CONFIG(0, 2)));
	SAYS("missing");
}

static void borrow_a_name(struct shmbell_header *header, const struct shmbell_header *good)
{
	strcpy(header->format.label, CONTROL_PCI_NAME);
	seal(&header->format);
	SUCCEEDS(start_in(0, reaches_the_control_group, 0));
}

CASE(a_label_in_a_header_does_not_pass_for_another_device, 0)
{
	with_header(borrow_a_name);
}

static void gives_way(int claim)
{
	GIVES(-EBUSY, TRY_JOIN(1, 3));
	GIVES(claim == 2 ? 0 : -EBUSY, TRY_JOIN(2, 3));
	GIVES(-EBUSY, shmbell_format(address, CONFIG(0, 3), 0));
}

static void takes_first_generation(int rank)
{
	CHECK_EQ(info_of(JOIN(rank, 3), rank).generation, 1);
}

/* This is the middle of a race, held still. */
CASE(a_guest_gives_way_to_another_stations_claim, DEATHS)
{
	const uint32_t claims[GUESTS] = { 1 + 1, SHMBELL_CLAIM_ALL };
	struct shmbell_header *header;
	int own;

	prepare_group(CONFIG(0, 3));
	header = map_header(&own);
	for (int guest = 0; guest < GUESTS; guest++) {
		header->claim[own] = claims[guest];
		SUCCEEDS(start_in(guest, gives_way, (int)claims[guest]));
	}
	header->claim[own] = 0;
	SUCCEEDS(start_in(0, takes_first_generation, 1));
}

/* Any result will do, if it comes in time and the kernel does not complain. */
static void carry_on_until_stale(int rank)
{
	struct shmbell_group *g = JOIN(rank, 3), *other;

	OK(shmbell_barrier(g, PATIENCE));
	OK_OR(-ESTALE, put(g, 0, READY, 0));
	while (wait_nothing(g, MS) != -ESTALE) {
		shmbell_ring(g, SHMBELL_ALL_RANKS, 1);
		if (!shmbell_join(address, CONFIG(SHMBELL_ANY_RANK, 3), &other))
			shmbell_leave(other);
	}
	leave(g);
}

CASE(rubbish_among_the_holders_harms_no_guest, ALL_CALLS)
{
	struct shmbell_group *g = JOIN(0, 3);
	struct shmbell_header *header;
	int claim, jobs[GUESTS];
	uint32_t stations[3];

	header = map_header(&claim);
	for (int guest = 0; guest < GUESTS; guest++)
		jobs[guest] = start_in(guest, carry_on_until_stale, guest + 1);
	OK(shmbell_barrier(g, PATIENCE));
	for (int guest = 0; guest < GUESTS; guest++)
		OK(take(g, guest + 1, READY, 0));
	memcpy(stations, header->station, sizeof(stations));
	for (int round = 0; round < 300; round++) {
		randomise(&header->epoch, sizeof(*header) - offsetof(struct shmbell_header, epoch));
		if (round % 2)
			memcpy(header->station, stations, sizeof(stations));
		shmbell_ring(g, SHMBELL_ALL_RANKS, 1);
		nap(MS);
	}
	OK(shmbell_format(address, CONFIG(0, 3), SHMBELL_FORMAT_FORCE));
	for (int guest = 0; guest < GUESTS; guest++)
		SUCCEEDS(jobs[guest]);
}
