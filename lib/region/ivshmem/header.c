// SPDX-License-Identifier: MIT
/*
 * The steps by which stations share a device's header; see docs/reference/layout.md. Any of them may write
 * rubbish, so each word is read once and checked.
 */
#include "region/ivshmem/ivshmem.h"

#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/await.h"
#include "base/clock.h"
#include "base/fork.h"
#include "base/job.h"

#define CLAIM_PAUSES 8 /* in one attempt to join, however many ranks it tries */
#define FORMAT_GRACE (100 * MILLISECOND)
#define SIGNED_OFF UINT64_MAX /* in the claim_key of a station that has no claim */

union format_words {
	struct shmbell_header_format format;
	uint32_t word[sizeof(struct shmbell_header_format) / sizeof(uint32_t)];
};

static uint32_t format_check(const union format_words *words)
{
	uint32_t check = SHMBELL_CHECK_BASIS;

	for (size_t i = offsetof(struct shmbell_header_format, version) / 4;
	     i < ARRAY_SIZE(words->word); i++)
		check = (check ^ words->word[i]) * SHMBELL_CHECK_PRIME;
	return check;
}

/* Copy the format, and say if it is ours. Its run may have ended, which clears only the magic. */
static bool recall(const struct ivshmem *device, struct shmbell_header_format *format)
{
	const union format_words *shared = (const void *)device->header;
	const struct shmbell_shape *shape = &format->shape;
	union format_words copy;

	for (size_t i = 0; i < ARRAY_SIZE(copy.word); i++)
		copy.word[i] = load_once(&shared->word[i]);
	*format = copy.format;
	return (!format->magic || format->magic == SHMBELL_MAGIC) &&
	       format->check == format_check(&copy) && format->version == SHMBELL_HEADER_VERSION &&
	       shape->ranks && shape->ranks <= MAX_RANKS && shape->bytes &&
	       shape->bytes <= device->bytes - SHMBELL_HEADER_BYTES &&
	       !format->label[SHMBELL_NAME_BYTES - 1];
}

int header_read(const struct ivshmem *device, struct shmbell_header_format *format)
{
	/* Pairs with the release in header_write(). */
	if (load_acquire(&device->header->format.magic) != SHMBELL_MAGIC)
		return -ENOMEDIUM;
	return recall(device, format) ? 0 : -EUCLEAN;
}

static uint32_t holder_of(const struct ivshmem *device, uint32_t rank)
{
	/* Pairs with the release in header_set(). */
	return load_acquire(&device->header->rank[rank].holder);
}

/* The station that holds @rank, or -1. */
static int station_of(const struct ivshmem *device, uint32_t rank)
{
	uint32_t station;

	if (!word_held(holder_of(device, rank)))
		return -1;
	station = load_once(&device->header->station[rank]);
	return station <= SHMBELL_LAST_STATION ? (int)station : -1;
}

static void ring(const struct ivshmem *device, int station)
{
	int doorbell = ivshmem_doorbell(device, (uint32_t)station);

	if (doorbell >= 0)
		private_signal(doorbell);
}

/* Give the epoch a value, and ring each other station that holds a rank. Gives whether any does. */
static bool announce(struct ivshmem *device, uint32_t ranks, uint32_t epoch)
{
	bool rung[SHMBELL_MAX_STATIONS] = { false }, any = false;

	/* Pairs with a member's acquire of the epoch, before it reads what has changed. */
	store_release(&device->header->epoch, epoch);
	/* Pairs with this fence in a joiner: we see its rank held, or it sees our change. */
	full_fence();
	for (uint32_t rank = 0; rank < ranks; rank++) {
		int station = station_of(device, rank);

		if (station < 0 || (uint32_t)station == device->station ||
		    rung[station & device->seat_mask])
			continue;
		ring(device, station);
		rung[station & device->seat_mask] = true;
		any = true;
	}
	return any;
}

void header_set(struct ivshmem *device, uint32_t ranks, uint32_t rank, uint32_t holder)
{
	/* Pairs with each acquire of the holder word: all that came before it is visible. */
	store_release(&device->header->rank[rank].holder, holder);
	announce(device, ranks, SHMBELL_EPOCH(rank, holder));
}

/* Pairs with key_store(): what its writer did before is visible. */
static uint64_t key_load(const uint32_t key[2])
{
	uint32_t low = load_acquire(&key[0]);

	return (uint64_t)load_acquire(&key[1]) << 32 | low;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): it misses the atomic stores */
static void key_store(uint32_t key[2], uint64_t job)
{
	store_release(&key[0], (uint32_t)job);
	store_release(&key[1], (uint32_t)(job >> 32));
}

/* The key of @rank's holder, or 0. */
static uint64_t job_of(const struct ivshmem *device, uint32_t rank)
{
	/* Pairs with the release in sign(). */
	uint32_t holder = load_acquire(&device->header->job[rank].holder);
	uint64_t job = key_load(device->header->job[rank].key);

	/* If that was a successor's key, its holder word is there by now. */
	return word_held(holder) && holder_of(device, rank) == holder ? job : 0;
}

bool header_has_other_job(const struct ivshmem *device, uint32_t ranks)
{
	for (uint32_t rank = 0; device->job && rank < ranks; rank++)
		if (jobs_conflict(device->job, job_of(device, rank)))
			return true;
	return false;
}

/* Our server never gives two live stations the same one. */
static uint32_t claim_of(uint32_t station)
{
	return station % SHMBELL_MAX_STATIONS;
}

static void claim_drop(struct ivshmem *device, uint32_t station)
{
	/* Pairs with the acquire in claim_compare(): who misses the claim sees its outcome. */
	store_release(&device->header->claim[claim_of(station)], 0);
}

/* -EBUSY if @station's claim is to the same rank, and -EAGAIN if it is for another job. */
static int claim_compare(const struct ivshmem *device, uint32_t station, uint32_t claim)
{
	uint32_t other = load_acquire(&device->header->claim[station]);

	if (!other || station == claim_of(device->station))
		return 0;
	if (jobs_conflict(device->job, key_load(device->header->claim_key[station])))
		return -EAGAIN;
	if (other == claim || other == SHMBELL_CLAIM_ALL || claim == SHMBELL_CLAIM_ALL)
		return -EBUSY;
	return 0;
}

/* Fails, with the claim dropped, if another station's is in the way. */
static int claim_raise(struct ivshmem *device, uint32_t claim)
{
	int ret = 0;

	key_store(device->header->claim_key[claim_of(device->station)], device->job);
	/* Pairs with the acquire in claim_compare(), which then reads the key. */
	store_release(&device->header->claim[claim_of(device->station)], claim);
	/* Pairs with itself: of two claims, at least one sees the other. */
	full_fence();
	for (uint32_t station = 0; !ret && station < SHMBELL_MAX_STATIONS; station++)
		ret = claim_compare(device, station, claim);
	if (ret)
		claim_drop(device, device->station);
	return ret;
}

static void pause_for(int64_t ns)
{
	fd_await(-1, 0, clock_now() + ns);
}

static int claim_win(struct ivshmem *device, uint32_t claim)
{
	int ret;

	/* The clock's low digits are random enough to part two rivals. */
	while ((ret = claim_raise(device, claim)) && device->pauses < CLAIM_PAUSES)
		pause_for((clock_now() % (64 << device->pauses++) + 20) * MICROSECOND);
	return ret;
}

/* 0 if /proc is hidden. */
static uint32_t pid_namespace(void)
{
	struct stat inode;

	return stat("/proc/self/ns/pid", &inode) ? 0 : (uint32_t)inode.st_ino;
}

static uint32_t take(struct ivshmem *device, uint32_t rank, uint32_t last, uint32_t namespace)
{
	struct shmbell_rank_status *status = &device->header->rank[rank];
	uint32_t generation = word_living(last), bit = 1U << (word_generation(last) % 32);
	uint32_t *process = device->header->process[rank][generation & 1];
	uint32_t history = load_once(&status->history) & ~bit;

	if (word_state(last) == SHMBELL_HOLDER_DIED) {
		store_once(&status->died, last);
		history |= bit;
	}
	store_once(&status->history, history);
	store_once(&device->header->station[rank], device->station);
	store_once(&process[0], (uint32_t)getpid());
	store_once(&process[1], namespace);
	return holder_word(generation, SHMBELL_HOLDER_HELD);
}

/* After the holder word, so that it never speaks for a generation that somebody else then takes. */
static void sign(struct ivshmem *device, uint32_t rank, uint32_t holder)
{
	key_store(device->header->job[rank].key, device->job);
	/* Pairs with job_of(). */
	store_release(&device->header->job[rank].holder, holder);
}

int header_claim(struct ivshmem *device, const struct shmbell_header_format *format, uint32_t rank,
		 uint32_t *holder)
{
	uint32_t namespace, last;
	int ret;

	if (word_held(holder_of(device, rank)))
		return -EBUSY;
	namespace = pid_namespace();
	ret = claim_win(device, rank + 1);
	if (ret)
		return ret;
	last = holder_of(device, rank);
	if (!header_has_run(device->header, format->run)) {
		ret = -ESTALE;
	} else if (header_has_other_job(device, format->shape.ranks)) {
		ret = -EKEYREJECTED;
	} else if (word_held(last)) {
		ret = -EBUSY;
	} else {
		*holder = take(device, rank, last, namespace);
		header_set(device, format->shape.ranks, rank, *holder);
		sign(device, rank, *holder);
	}
	claim_drop(device, device->station);
	return ret;
}

void header_sign_off(struct ivshmem *device)
{
	key_store(device->header->claim_key[claim_of(device->station)], SIGNED_OFF);
}

void header_evict(struct ivshmem *device, uint32_t station)
{
	uint32_t *key = device->header->claim_key[claim_of(station)], ranks;
	struct shmbell_header_format format;
	bool left = false, orderly;

	if (header_read(device, &format))
		return;
	ranks = format.shape.ranks;
	orderly = key_load(key) == SIGNED_OFF;
	for (uint32_t rank = 0; rank < ranks; rank++) {
		uint32_t holder = holder_of(device, rank);

		if (!holder || load_once(&device->header->station[rank]) != station)
			continue;
		if (word_held(holder))
			header_set(device, ranks, rank, holder | SHMBELL_HOLDER_DIED);
		else
			left = true;
	}
	claim_drop(device, station);
	key_store(key, 0);
	/* It may have been killed between a holder word and its announcement. */
	if (left && !orderly)
		announce(device, ranks, SHMBELL_EPOCH_FORMATTED(clock_now()));
}

void header_wake(struct ivshmem *device, uint32_t rank)
{
	int station = station_of(device, rank);

	if (station < 0)
		return;
	/* Pairs with the fence of a station that has cleared the flag. */
	store_release(&device->header->wake[rank], 1);
	ring(device, station);
}

int header_pid(const struct ivshmem *device, uint32_t rank, uint32_t generation)
{
	const uint32_t *process = device->header->process[rank][generation & 1];
	uint32_t latest = word_generation(holder_of(device, rank));
	uint32_t pid = load_once(&process[0]), namespace = load_once(&process[1]);

	if (generation != latest && generation != generation_add(latest, -1))
		return 0;
	return pid <= INT32_MAX && namespace && namespace == pid_namespace() ? (int)pid : 0;
}

bool header_revoke(struct ivshmem *device, uint32_t ranks)
{
	store_once(&device->header->format.magic, 0);
	return announce(device, ranks, 0);
}

int header_write(struct ivshmem *device, struct shmbell_header_format *format)
{
	union format_words *shared = (void *)device->header, words = { .format = *format };

	if (getrandom(words.format.run, sizeof(words.format.run), 0) < 0)
		return -errno;
	words.format.version = SHMBELL_HEADER_VERSION;
	words.format.reserved = 0;
	words.format.check = format_check(&words);
	for (size_t i = 1; i < ARRAY_SIZE(words.word); i++)
		store_once(&shared->word[i], words.word[i]);
	store_once(&device->header->epoch, SHMBELL_EPOCH_FORMATTED(words.format.run[0]));
	/* Pairs with header_read(). */
	store_release(&shared->format.magic, SHMBELL_MAGIC);
	return 0;
}

/* Keep other stations out until the memory is cleared, unless one holds a rank. */
static int claim_all(struct ivshmem *device, uint32_t ranks, uint32_t *held)
{
	*held = MAX_RANKS;
	if (claim_win(device, SHMBELL_CLAIM_ALL))
		return -EBUSY;
	for (*held = 0; *held < ranks; ++*held) {
		if (station_of(device, *held) >= 0) {
			claim_drop(device, device->station);
			return -EBUSY;
		}
	}
	return 0;
}

static bool is_blank(const struct ivshmem *device, uint64_t from, uint64_t to)
{
	const char *bytes = (const char *)device->header + from;

	return from >= to || (!*bytes && !memcmp(bytes, bytes + 1, to - from - 1));
}

/*
 * Only force overwrites what is neither zero nor within the last run. Without a header of ours,
 * data anywhere in the memory shows that it is somebody else's.
 */
int header_format(struct ivshmem *device, struct shmbell_ioc_format *request)
{
	uint64_t wanted = SHMBELL_HEADER_BYTES + request->shape.bytes, ours = 0;
	bool force = request->flags & SHMBELL_FORMAT_FORCE;
	struct shmbell_header_format format;
	uint32_t ranks;

	request->capacity = device->bytes - SHMBELL_HEADER_BYTES;
	if (request->shape.bytes > request->capacity)
		return -ENOSPC;
	if (recall(device, &format))
		ours = SHMBELL_HEADER_BYTES + format.shape.bytes;
	else
		format = (struct shmbell_header_format){ 0 };
	if (!force && !is_blank(device, ours, ours ? wanted : device->bytes))
		return -ENOTEMPTY;
	ranks = format.magic ? format.shape.ranks : 0;
	if (!force && ranks && claim_all(device, ranks, &request->rank))
		return -EBUSY;
	if (header_revoke(device, ranks))
		pause_for(FORMAT_GRACE);
	format.shape = request->shape;
	/*
	 * All of the last run, or a later and larger one would find data that it does not know. The
	 * old format stays meanwhile, so that the memory is still ours if we are killed.
	 */
	memset((char *)device->header + sizeof(format), 0, max_u64(wanted, ours) - sizeof(format));
	return header_write(device, &format);
}
