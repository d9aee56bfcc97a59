// SPDX-License-Identifier: MIT
/*
 * Threads make random calls on each other's descriptors, with some arguments spoilt, while the device
 * comes and goes. The kernel's own checks are the judge. $SHMBELL_TEST_CALLS says how many.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/random.h>

#include "calls.h"

#define THREADS 8
#define SLOTS 12
#define CAP "/sys/module/shmbell/parameters/max_user_bytes"

/* A number that is read here may be closed, and even reused, before it is used. */
static _Atomic int ranks[SLOTS], events[SLOTS], others[SLOTS];
static __thread unsigned int seed;

static uint32_t below(uint32_t limit)
{
	return (uint32_t)rand_r(&seed) % limit;
}

static int any(_Atomic int *slots)
{
	return slots[below(SLOTS)] - 1;
}

/* Close whatever was in the slot. */
static int keep(_Atomic int *slots, int fd)
{
	if (fd >= -1)
		close(atomic_exchange(&slots[below(SLOTS)], fd + 1) - 1);
	return fd;
}

#define SPOILT(fd, command, ...)                              \
	({                                                    \
		__auto_type value_ = __VA_ARGS__;             \
		spoilt(fd, command, &value_, sizeof(value_)); \
	})

static int spoilt(int fd, unsigned long command, const void *value, size_t bytes)
{
	union {
		uint8_t byte[8192];
		struct shmbell_ioc_wait wait;
	} arg = { 0 };

	memcpy(arg.byte, value, bytes);
	while (!below(6))
		arg.byte[below(bytes)] ^= 1 << below(8);
	if (command == SHMBELL_IOC_WAIT && arg.wait.deadline_ns > now_ns() + 2 * MS)
		arg.wait.deadline_ns = 0;
	return call(fd, command, &arg);
}

/* Another thread may unbind the device at any step. */
static int spoilt_on_node(unsigned long command, const void *value, size_t bytes)
{
	int node = open_device_node(), result = spoilt(node, command, value, bytes);

	close(node);
	return result;
}

static struct shmbell_target any_target(void)
{
	struct shmbell_target to = { .bells = below(4), .ranks = { 1 + below((1 << RANKS) - 1) } };

	if (!below(4)) {
		to = target(below(RANKS), below(4));
		to.flags = SHMBELL_TARGET_GENERATION;
		to.generation = 1 + below(3);
	}
	return to;
}

static int do_join(void)
{
	struct shmbell_ioc_join arg =
		below(4) ? join_arg(below(RANKS)) : device_join_arg(below(RANKS));
	bool on_device = arg.flags;

	if (!on_device)
		arg.name[0] += below(2);
	arg.flags |= below(2) ? 0 : 1U << below(3);
	if (on_device)
		return keep(ranks, spoilt_on_node(SHMBELL_IOC_JOIN, &arg, sizeof(arg)));
	return keep(ranks, SPOILT(device, SHMBELL_IOC_JOIN, arg));
}

static int do_leave(void)
{
	return below(4) ? -EAGAIN : leave(any(ranks));
}

static int do_close(void)
{
	_Atomic int *tables[] = { ranks, events, others };

	keep(tables[below(3)], -1);
	return 0;
}

static int do_ring(void)
{
	struct shmbell_ioc_ring arg = { .size = sizeof(arg), .target = any_target() };

	return SPOILT(any(ranks), SHMBELL_IOC_RING, arg);
}

static int do_wait(void)
{
	struct shmbell_ioc_wait arg = wait_arg(below(4), below(2) ? 0 : now_ns() + MS);

	arg.flags = below(8);
	if (arg.flags & SHMBELL_WAIT_RING)
		arg.target = any_target();
	return SPOILT(any(ranks), SHMBELL_IOC_WAIT, arg);
}

static int do_eventfd(void)
{
	if (!below(4))
		return keep(events, eventfd(below(2), EFD_NONBLOCK));
	return eventfd_write(any(events), 1) ? -errno : 0;
}

static int do_out(void)
{
	struct shmbell_ioc_eventfd_out arg = { sizeof(arg), 0, any(events), 1 + below(3) };

	return SPOILT(any(ranks), SHMBELL_IOC_EVENTFD_OUT, arg);
}

static int do_in(void)
{
	struct shmbell_ioc_eventfd_in arg = { .size = sizeof(arg), .fd = any(events) };

	if (below(4))
		arg.target = any_target();
	else
		arg.flags = SHMBELL_EVENTFD_UNBIND;
	return SPOILT(any(ranks), SHMBELL_IOC_EVENTFD_IN, arg);
}

static int do_pid(void)
{
	struct shmbell_ioc_pid arg = { .size = sizeof(arg), .rank = below(RANKS), .generation = 1 };

	return SPOILT(any(ranks), SHMBELL_IOC_PID, arg);
}

static int do_export(void)
{
	struct shmbell_ioc_export arg = export_arg(BYTES >> below(4));

	arg.flags = below(2) ? 0 : SHMBELL_EXPORT_POOLS;
	return keep(others, SPOILT(any(ranks), SHMBELL_IOC_EXPORT, arg));
}

static int do_pool(void)
{
	struct shmbell_ioc_pool arg = { sizeof(arg), below(2), below(2) * SHMBELL_POOL_GRANULE,
					SHMBELL_POOL_GRANULE << below(6) };

	return SPOILT(any(ranks), SHMBELL_IOC_POOL, arg);
}

/* The receiver's generation is not known here, so this tries several. */
static int do_send(void)
{
	_Atomic int *tables[] = { ranks, events, others };
	struct shmbell_ioc_parcel arg = parcel_arg(below(RANKS), any(tables[below(3)]), 1);
	int fd = any(ranks), result = -ESRCH;

	for (; result == -ESRCH && arg.generation < 32; arg.generation++)
		result = SPOILT(fd, SHMBELL_IOC_SEND_PARCEL, arg);
	return result;
}

static int do_receive(void)
{
	struct shmbell_ioc_parcel arg;
	int fd = any(ranks), result = -EAGAIN;

	for (uint32_t rank = 0; result == -EAGAIN && rank < RANKS; rank++)
		result = receive_fds(fd, rank, &arg);
	for (uint32_t i = 0; !result && i < arg.count; i++)
		keep(others, arg.fds[i]);
	return result;
}

static int do_observe(void)
{
	return keep(others, SPOILT(device, SHMBELL_IOC_OBSERVE, observe_arg()));
}

/* An access to a hole would raise SIGBUS at the cap, so a system call makes it. */
static int do_touch_pool(void)
{
	void *memory = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, any(ranks),
			    SHMBELL_OFFSET_POOLS);
	int result;

	if (memory == MAP_FAILED)
		return -errno;
	result = getrandom(memory, 1, GRND_INSECURE) < 0 ? -errno : 0;
	munmap(memory, BYTES);
	return result;
}

static int do_map(void)
{
	const off_t offsets[] = { 0, SHMBELL_OFFSET_HEADER, SHMBELL_OFFSET_MEMORY };
	int protection = below(2) ? PROT_READ : PROT_READ | PROT_WRITE;
	size_t bytes = (size_t)getpagesize() << below(3);
	volatile char *memory = mmap(NULL, bytes, protection, MAP_SHARED,
				     any(below(4) ? ranks : others), offsets[below(3)]);

	if (memory == MAP_FAILED)
		return -errno;
	for (size_t at = 0; at < bytes; at += getpagesize()) {
		if (protection & PROT_WRITE)
			memory[at]++;
		else
			(void)memory[at];
		sched_yield();
	}
	return munmap((void *)memory, bytes);
}

static int do_poll(void)
{
	return poll_in(any(ranks), (int)below(2));
}

/* The rare ones are slow. */
static int do_fork(void)
{
	pid_t pid;

	if (below(32))
		return -EAGAIN;
	pid = spawn();
	if (!pid)
		_exit(do_join() + do_wait() + do_leave() < 0);
	reap(pid);
	return 0;
}

static int do_format(void)
{
	struct shmbell_ioc_format arg = format_arg(below(2));

	return below(8) ? -EAGAIN : spoilt_on_node(SHMBELL_IOC_FORMAT, &arg, sizeof(arg));
}

static int do_rebind(void)
{
	static pthread_mutex_t alone = PTHREAD_MUTEX_INITIALIZER; /* guards the device's binding */

	if (below(64) || pthread_mutex_trylock(&alone))
		return -EAGAIN;
	unbind_device();
	restore_device();
	pthread_mutex_unlock(&alone);
	return 0;
}

static int (*const moves[])(void) = {
	do_join,   do_join,   do_join, do_leave,      do_close,	  do_ring,    do_wait, do_eventfd,
	do_out,	   do_in,     do_pid,  do_export,     do_observe, do_map,     do_poll, do_fork,
	do_format, do_rebind, do_pool, do_touch_pool, do_send,	  do_receive,
};

#define MOVES (sizeof(moves) / sizeof(*moves))

static _Atomic int successes[MOVES], threads;

static void *play(void *unused)
{
	seed = test_seed() * THREADS + threads++;
	for (uint64_t left = setting("SHMBELL_TEST_CALLS", 16000) / THREADS; left; left--) {
		size_t move = below(MOVES);

		successes[move] += moves[move]() >= 0;
	}
	return NULL;
}

TEST(calls_from_many_threads_leave_nothing)
{
	uint64_t cap = info().max_bytes;
	pthread_t players[THREADS];
	char text[24];

	/* A spoilt size must not take all day. */
	OK(write_text(CAP, "8388608"));
	for (int i = 0; i < THREADS; i++)
		SAME(0, pthread_create(&players[i], NULL, play, NULL));
	for (int i = 0; i < THREADS; i++)
		SAME(0, pthread_join(players[i], NULL));
	snprintf(text, sizeof(text), "%llu", (unsigned long long)cap);
	OK(write_text(CAP, text));

	for (int slot = 0; slot < SLOTS; slot++) {
		close(ranks[slot] - 1);
		close(others[slot] - 1);
	}
	NOTHING_IS_LEFT();
	for (size_t move = 0; move < MOVES; move++) {
		EXPECT_LT(0, (int)successes[move]) TH_LOG("move %zu never succeeded", move);
	}
}

TEST_HARNESS_MAIN
