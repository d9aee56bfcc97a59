// SPDX-License-Identifier: GPL-2.0
/*
 * The steps by which stations share a device's header; see docs/reference/layout.md. Any of them
 * may write rubbish, so each word is read once and checked.
 *
 * The barriers are the mandatory ones: other stations run even if this kernel has one CPU.
 */
#include <linux/delay.h>
#include <linux/random.h>
#include <linux/sched/signal.h>
#include <linux/sizes.h>

#include "device.h"

#define CLAIM_PAUSES 8 /* in one call, however many ranks it tries */
#define FORMAT_GRACE_MS 100

static u32 format_check(const struct shmbell_header_format *format)
{
	const u32 *words = (const u32 *)format;
	u32 check = SHMBELL_CHECK_BASIS;
	size_t i;

	for (i = offsetof(struct shmbell_header_format, version) / 4; i < sizeof(*format) / 4; i++)
		check = (check ^ words[i]) * SHMBELL_CHECK_PRIME;
	return check;
}

/* Copy the format, and say if it is ours. Its run may have ended, which clears only the magic. */
bool shmbell_header_recall(const struct shmbell_device *device,
			   struct shmbell_header_format *format)
{
	const struct shmbell_shape *shape = &format->shape;

	memcpy(format, &device->header->format, sizeof(*format));
	barrier(); /* what is checked is the copy */
	return (!format->magic || format->magic == SHMBELL_MAGIC) &&
	       format->check == format_check(format) && format->version == SHMBELL_HEADER_VERSION &&
	       shmbell_shape_is_valid(shape) &&
	       shape->bytes <= device->bytes - SHMBELL_HEADER_BYTES &&
	       !format->label[SHMBELL_NAME_BYTES - 1];
}

int shmbell_header_read(const struct shmbell_device *device, struct shmbell_header_format *format)
{
	if (READ_ONCE(device->header->format.magic) != SHMBELL_MAGIC)
		return -ENOMEDIUM;
	/* Pairs with the barrier before a formatter stores the magic. */
	rmb();
	return shmbell_header_recall(device, format) ? 0 : -EUCLEAN;
}

bool shmbell_header_has_run(const struct shmbell_device *device, const u32 run[2])
{
	const struct shmbell_header_format *format = &device->header->format;

	return READ_ONCE(format->magic) == SHMBELL_MAGIC && READ_ONCE(format->run[0]) == run[0] &&
	       READ_ONCE(format->run[1]) == run[1];
}

void shmbell_header_holder(const struct shmbell_device *device, u32 index,
			   struct shmbell_rank_status *holder)
{
	const struct shmbell_rank_status *shared = &device->header->rank[index];

	holder->holder = READ_ONCE(shared->holder);
	/* Pairs with the barrier before the holder word in shmbell_header_set(). */
	rmb();
	holder->died = READ_ONCE(shared->died);
	holder->history = READ_ONCE(shared->history);
}

/* The station that holds a rank, or -1. */
static int station_of(const struct shmbell_device *device, u32 index)
{
	u32 station;

	if (shmbell_holder_state(READ_ONCE(device->header->rank[index].holder)) !=
	    SHMBELL_HOLDER_HELD)
		return -1;
	/* As in shmbell_header_holder(). */
	rmb();
	station = READ_ONCE(device->header->station[index]);
	return station <= SHMBELL_LAST_STATION ? station : -1;
}

/* Give the epoch a value, and ring each other station that holds a rank. Return if there is one. */
static bool announce(struct shmbell_device *device, u32 ranks, u32 epoch)
{
	int rung = -1;
	u32 index;

	/* Pairs with a member's acquire of the epoch, before it reads what has changed. */
	wmb();
	WRITE_ONCE(device->header->epoch, epoch);
	/* Pairs with this barrier in a joiner: we see its rank held, or it sees our change. */
	mb();
	for (index = 0; index < ranks; index++) {
		int station = station_of(device, index);

		/* A ring too many does no harm, so only repeats in a row are left out. */
		if (station < 0 || (u32)station == device->station || station == rung)
			continue;
		device->ring(device, station);
		rung = station;
	}
	return rung >= 0;
}

void shmbell_header_set(struct shmbell_device *device, u32 ranks, u32 index, u32 holder)
{
	/* Pairs with the acquire of the holder word: all that came before it is visible. */
	mb();
	WRITE_ONCE(device->header->rank[index].holder, holder);
	announce(device, ranks, SHMBELL_EPOCH(index, holder));
}

static u64 key_load(const u32 key[2])
{
	return (u64)READ_ONCE(key[1]) << 32 | READ_ONCE(key[0]);
}

static void key_store(u32 key[2], u64 job)
{
	WRITE_ONCE(key[0], lower_32_bits(job));
	WRITE_ONCE(key[1], upper_32_bits(job));
}

/* The key of a rank's holder, or 0. */
static u64 job_of(const struct shmbell_header *header, u32 index)
{
	u32 holder = READ_ONCE(header->job[index].holder);
	u64 job;

	/* Pairs with the barrier between the two in take(). */
	rmb();
	job = key_load(header->job[index].key);
	/* Pairs with announce(): if that was a successor's key, its holder word is there. */
	rmb();
	if (shmbell_holder_state(holder) != SHMBELL_HOLDER_HELD ||
	    READ_ONCE(header->rank[index].holder) != holder)
		return 0;
	return job;
}

bool shmbell_header_has_other_job(const struct shmbell_device *device, u32 ranks, u64 job)
{
	u32 index;

	for (index = 0; job && index < ranks; index++)
		if (shmbell_jobs_conflict(job, job_of(device->header, index)))
			return true;
	return false;
}

static u32 own_claim(const struct shmbell_device *device)
{
	return device->station % SHMBELL_MAX_STATIONS;
}

static void claim_drop(struct shmbell_device *device)
{
	/* Pairs with the last barrier in claim_raise(): who misses the claim sees its outcome. */
	mb();
	WRITE_ONCE(device->header->claim[own_claim(device)], 0);
}

/* -EBUSY if @station's claim is to the same rank, and -EAGAIN if it is for another job. */
static int claim_compare(const struct shmbell_header *header, u32 station, u32 claim, u64 job)
{
	u32 other = READ_ONCE(header->claim[station]);

	if (!other)
		return 0;
	/* Pairs with a host process, which stores its key before its claim. */
	rmb();
	if (shmbell_jobs_conflict(job, key_load(header->claim_key[station])))
		return -EAGAIN;
	if (other == claim || other == SHMBELL_CLAIM_ALL || claim == SHMBELL_CLAIM_ALL)
		return -EBUSY;
	return 0;
}

/* Fails, with the claim dropped, if another station's is in the way. */
static int claim_raise(struct shmbell_device *device, u32 claim, u64 job)
{
	struct shmbell_header *header = device->header;
	u32 own = own_claim(device), station;
	int err = 0;

	/* A server other than ours may give two live stations the same claim. They take turns. */
	if (cmpxchg(&header->claim[own], 0, claim))
		return -EBUSY;
	key_store(header->claim_key[own], job);
	/* Pairs with itself: of two claims, at least one sees the other, and its key. */
	mb();
	for (station = 0; !err && station < SHMBELL_MAX_STATIONS; station++)
		if (station != own)
			err = claim_compare(header, station, claim, job);
	if (err)
		claim_drop(device);
	/* Pairs with claim_drop(), whose barrier also comes before that station's next key. */
	mb();
	return err;
}

static int claim_win(struct shmbell_device *device, u32 claim, u64 job)
{
	int err;

	while ((err = claim_raise(device, claim, job)) && device->pauses < CLAIM_PAUSES)
		fsleep(get_random_u32() % (64 << device->pauses++) + 20);
	return err;
}

static void take(struct shmbell_device *device, u32 ranks, u32 index, u64 job,
		 struct shmbell_rank_status next)
{
	struct shmbell_header *header = device->header;
	u32 holder = shmbell_status_succeed(&next);
	u32 *process = header->process[index][shmbell_holder_generation(holder) & 1];

	WRITE_ONCE(header->rank[index].died, next.died);
	WRITE_ONCE(header->rank[index].history, next.history);
	WRITE_ONCE(header->station[index], device->station);
	WRITE_ONCE(process[0], 0);
	WRITE_ONCE(process[1], 0);
	shmbell_header_set(device, ranks, index, holder);
	/* Last, so that it never speaks for a generation that somebody else then takes. */
	key_store(header->job[index].key, job);
	/* Pairs with job_of(). */
	wmb();
	WRITE_ONCE(header->job[index].holder, holder);
}

/* Take a rank as its next generation, and leave in @before what it was. */
int shmbell_header_claim(struct shmbell_device *device, const struct shmbell_header_format *format,
			 u32 index, u64 job, struct shmbell_rank_status *before)
{
	int err = station_of(device, index) >= 0 ? -EBUSY : claim_win(device, index + 1, job);

	if (err)
		return err;
	shmbell_header_holder(device, index, before);
	if (!shmbell_header_has_run(device, format->run))
		err = -ESTALE;
	else if (shmbell_header_has_other_job(device, format->shape.ranks, job))
		err = -EKEYREJECTED;
	else if (shmbell_holder_state(before->holder) == SHMBELL_HOLDER_HELD)
		err = -EBUSY;
	else
		take(device, format->shape.ranks, index, job, *before);
	claim_drop(device);
	return err;
}

/* End all that this station has in the header, from whichever boot. */
void shmbell_header_restart(struct shmbell_device *device, u32 ranks)
{
	u32 index;

	for (index = 0; index < ranks; index++) {
		u32 holder = READ_ONCE(device->header->rank[index].holder);

		if (station_of(device, index) == (int)device->station)
			shmbell_header_set(device, ranks, index, holder | SHMBELL_HOLDER_DIED);
	}
	claim_drop(device);
	/* The last boot may have stopped between a holder word and its announcement. */
	announce(device, ranks, SHMBELL_EPOCH_FORMATTED(get_random_u32()));
}

void shmbell_header_wake(struct shmbell_device *device, u32 index)
{
	int station = station_of(device, index);

	if (station < 0)
		return;
	/* Pairs with the barrier in shmbell_run_answer(), after it has cleared the flag. */
	mb();
	WRITE_ONCE(device->header->wake[index], 1);
	/* The flag is there when the interrupt arrives. */
	wmb();
	device->ring(device, station);
}

/* End the present run, unless it is in use. Other stations stay out until the next write. */
int shmbell_header_seize(struct shmbell_device *device, bool force, u32 *held)
{
	struct shmbell_header_format format;
	u32 index;

	*held = SHMBELL_MAX_RANKS;
	if (shmbell_header_read(device, &format))
		format.shape.ranks = 0;
	else if (!force && claim_win(device, SHMBELL_CLAIM_ALL, 0))
		return -EBUSY;
	for (index = 0; !force && index < format.shape.ranks; index++) {
		if (station_of(device, index) >= 0) {
			claim_drop(device);
			*held = index;
			return -EBUSY;
		}
	}
	WRITE_ONCE(device->header->format.magic, 0);
	if (announce(device, format.shape.ranks, 0))
		msleep(FORMAT_GRACE_MS);
	return 0;
}

/* -ENOTEMPTY unless those bytes of the memory are zero. */
int shmbell_header_check_blank(const struct shmbell_device *device, size_t from, size_t to)
{
	for (; from < to; from += SZ_1M) {
		if (memchr_inv((void *)device->header + from, 0, min_t(size_t, to - from, SZ_1M)))
			return -ENOTEMPTY;
		if (fatal_signal_pending(current))
			return -EINTR;
		cond_resched();
	}
	return 0;
}

/* Zero the first @clear bytes, and start a run with @format's shape and label. */
void shmbell_header_write(struct shmbell_device *device, struct shmbell_header_format *format,
			  size_t clear)
{
	size_t done;

	/* The old format stays meanwhile, so that the memory is still ours if a reset comes now. */
	for (done = sizeof(*format); done < clear; done += SZ_1M) {
		memset((void *)device->header + done, 0, min_t(size_t, clear - done, SZ_1M));
		cond_resched();
	}
	format->magic = 0;
	format->version = SHMBELL_HEADER_VERSION;
	format->reserved = 0;
	get_random_bytes(format->run, sizeof(format->run));
	format->check = format_check(format);
	device->header->format = *format;
	WRITE_ONCE(device->header->epoch, SHMBELL_EPOCH_FORMATTED(format->run[0]));
	/* Pairs with shmbell_header_read(). */
	wmb();
	WRITE_ONCE(device->header->format.magic, SHMBELL_MAGIC);
}
