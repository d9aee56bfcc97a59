// SPDX-License-Identifier: MIT
/* What the others see when a guest's process or device goes, or the guest itself. */
#include "../server/serving.h"
#include "support/device.h"
#include "support/guests.h"
#include "support/qemu.h"

/* The host is rank 0, guest 0 watches as rank 1, and guest 1 holds the other two. */
#define RANKS 4
#define WITNESS 1
#define VICTIM 2
#define KILLED (128 + SIGKILL)

enum tag {
	READY = 1,
	LAST_WORDS,
	FOR_THE_DEAD,
	QUESTION,
	ANSWER
};

/* A reboot may take any time. */
static int recv_from_victim(struct shmbell_group *g, int64_t timeout)
{
	return recv_nothing(g, VICTIM, SHMBELL_FOREVER);
}

static int wait_for_ever(struct shmbell_group *g, int64_t timeout)
{
	return wait_nothing(g, SHMBELL_FOREVER);
}

static void witness(int unused)
{
	struct shmbell_group *g = JOIN(WITNESS, RANKS);
	struct background job;

	block(&job, recv_from_victim, g);
	OK(put(g, 0, READY, 0));
	OK(shmbell_recv(g, 0, QUESTION, NULL, 0, NULL, SHMBELL_FOREVER));
	FINISHES(-ECONNRESET, &job);
	leave(g);
}

/* Until a ring, or anything else that ends the wait. */
static void hold(int rank)
{
	struct shmbell_group *g = JOIN(rank, RANKS);

	OK(put(g, 0, LAST_WORDS, KIB));
	OK(put(g, 0, READY, 0));
	wait_for_ever(g, 0);
	die(g);
}

static void answer(int rank)
{
	struct shmbell_group *g = JOIN(rank, RANKS);

	OK(put(g, 0, READY, 0));
	OK(take_next(g, 0, QUESTION, KIB));
	OK(put(g, 0, ANSWER, LARGE));
	leave(g);
}

/* Each ends all of guest 1's ranks, and leaves that guest able to join again. */
typedef void strike_fn(struct shmbell_group *g);

static void victims_die_and_are_succeeded(strike_fn *strike, int status)
{
	struct shmbell_group *g = JOIN(0, RANKS);
	int jobs[RANKS] = { [WITNESS] = start_in(0, witness, 0) };
	struct background waiting;

	for (int rank = VICTIM; rank < RANKS; rank++)
		jobs[rank] = start_in(1, hold, rank);
	for (int rank = WITNESS; rank < RANKS; rank++)
		OK(take(g, rank, READY, 0));
	OK(put(g, VICTIM, FOR_THE_DEAD, 8));
	block(&waiting, wait_for_ever, g);

	strike(g);
	for (int rank = VICTIM; rank < RANKS; rank++) {
		CHECK_EQ(job_status(jobs[rank]), status);
		OK(take_next(g, rank, LAST_WORDS, KIB));
		GIVES(-ECONNRESET, recv_nothing(g, rank, PATIENCE));
		SAYS("rank %d", rank);
	}
	FINISHES(-ECONNRESET, &waiting);
	OK(put(g, WITNESS, QUESTION, 0));
	SUCCEEDS(jobs[WITNESS]);

	jobs[VICTIM] = start_in(1, answer, VICTIM);
	EVENTUALLY(info_of(g, VICTIM).generation == 2);
	OK(take_next(g, VICTIM, READY, 0));
	OK(put(g, VICTIM, QUESTION, KIB));
	OK(take_next(g, VICTIM, ANSWER, LARGE));
	SUCCEEDS(jobs[VICTIM]);
}

static void kill_processes(struct shmbell_group *g)
{
	OK(shmbell_ring(g, SHMBELL_ALL_RANKS, 1));
}

CASE(a_process_that_is_killed_in_a_guest_dies, DEATHS)
{
	victims_die_and_are_succeeded(kill_processes, KILLED);
}

static void unbind_here(int unused)
{
	unbind_device();
}

static void restore_here(int unused)
{
	restore_device();
}

/* The deaths come with the unbinding, not with the next probe. */
static void unbind(struct shmbell_group *g)
{
	SUCCEEDS(start_in(1, unbind_here, 0));
	CHECK_EQ(info_of(g, VICTIM).state, SHMBELL_PEER_DIED);
	SUCCEEDS(start_in(1, restore_here, 0));
}

CASE(the_ranks_of_an_unbound_device_die, DEATHS)
{
	victims_die_and_are_succeeded(unbind, KILLED);
}

static void finds_victim_held(int unused)
{
	struct shmbell_group *g = JOIN(WITNESS, RANKS);

	GIVES(-ETIMEDOUT, recv_nothing(g, VICTIM, SECOND));
	GIVES(-EBUSY, TRY_JOIN(VICTIM, RANKS));
	leave(g);
}

CASE(a_paused_guest_is_not_dead, DEATHS)
{
	struct shmbell_group *g = JOIN(0, RANKS);
	int job = start_in(1, answer, VICTIM);

	OK(take_next(g, VICTIM, READY, 0));
	qemu_do(1, "stop", "");
	OK(put(g, VICTIM, QUESTION, KIB));
	SUCCEEDS(start_in(0, finds_victim_held, 0));
	GIVES(-ETIMEDOUT, recv_nothing(g, VICTIM, BRIEF));
	GIVES(-EBUSY, TRY_JOIN(VICTIM, RANKS));
	CHECK_EQ(info_of(g, VICTIM).state, SHMBELL_PEER_HELD);
	qemu_do(1, "cont", "");
	OK(take_next(g, VICTIM, ANSWER, LARGE));
	SUCCEEDS(job);
}

static void kill_guest(struct shmbell_group *g)
{
	qemu_kill(1);
}

CASE(the_ranks_of_a_killed_guest_die_and_a_new_guest_takes_them, DEATHS)
{
	victims_die_and_are_succeeded(kill_guest, GUEST_DIED);
}

static void reset_guest(struct shmbell_group *g)
{
	qemu_reset(1);
}

/*
 * This follows the case that makes a new guest. QEMU keeps what it has translated across a reset,
 * and clears those pages a byte at a time, so a guest that has run much takes minutes to boot.
 */
CASE(a_rebooted_guest_ends_its_old_ranks_and_rejoins, DEATHS)
{
	victims_die_and_are_succeeded(reset_guest, GUEST_DIED);
}

static void use_until_unplugged(int unused)
{
	struct shmbell_group *g;
	struct background job;

	EVENTUALLY(shmbell_join("device:plugged", CONFIG(1, 2, .memory_bytes = MIB), &g) !=
		   -ENODEV);
	CHECK(g);
	workout(g);
	block(&job, wait_for_ever, g);
	OK_OR(-ENODEV, put(g, 0, READY, 0));
	OK(pthread_join(job.thread, NULL));
	CHECK_EQ(job.result, -ENODEV);
	memset(shmbell_memory(g, 0, NULL), 0, MIB);
	shmbell_leave(g);
}

/* It gets one of the last ids that there are, and its peer another. */
CASE(a_device_can_be_plugged_in_and_out, DEATHS)
{
	const struct shmbell_config config = *CONFIG(0, 2, .memory_bytes = MIB);
	struct shmbell_server *server =
		serve(&config, OPTIONS(.clients = SEATS, .label = "plugged"));
	const char *at = own_address();
	struct shmbell_group *g;
	int job;

	use_up_numbers(2);
	OK(shmbell_join(at, &config, &g));
	job = start_in(0, use_until_unplugged, 0);
	qemu_do(0, "chardev-add",
		text("'id': 'plugged', 'backend': {'type': 'socket', 'data': {'server': false, "
		     "'addr': {'type': 'unix', 'data': {'path': '%s'}}}}",
		     strchr(at, '/')));
	qemu_do(0, "device_add",
		"'driver': 'ivshmem-doorbell', 'id': 'plugged', 'chardev': 'plugged', 'bus': 'bay'");
	workout(g);
	OK(take_next(g, 1, READY, 0));
	qemu_do(0, "device_del", "'id': 'plugged'");
	GIVES(-ECONNRESET, recv_nothing(g, 1, PATIENCE));
	SUCCEEDS(job);
	CHECK(pattern_holds(shmbell_memory(g, 0, NULL), MIB, 0));
	shmbell_leave(g);
	shmbell_server_stop(server);
}
