// SPDX-License-Identifier: MIT
/*
 * The region of a ucx: rank's machine. The memory is a real memfd, and the input plays the neighbours:
 * their joins and ends, what they send, and rubbish in the words that say who they are.
 */
#include "network.h"

#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "transport/shm/shm.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/huge.h"
#include "region/memfd/memfd.h"

#define MOST_RESERVED (4 * MIB) /* at once */

static struct {
	struct region region;
	struct shmbell_status_page *status; /* NULL while there is no region */
	struct shm_layout layout;
	uint32_t bells;
} machine;

static void *at(uint64_t offset)
{
	return (char *)machine.region.memory + offset;
}

static struct shm_bypass *bypass_of(int from, int to)
{
	struct shm_bypass *all = at(machine.layout.bypasses);

	return &all[(uint32_t)to * machine.layout.ranks + (uint32_t)from];
}

static void spoil(struct input *input, uint32_t *word)
{
	*word = (uint32_t)take_rubbish(input, *word);
}

static void admit(uint32_t local, uint32_t rank, bool entered)
{
	struct shm_machine *words = at(machine.layout.machine);
	uint32_t *holder = &machine.status->rank[local].holder;

	words->labels[local] = words->labels[local] ?: rank + 1;
	*holder = holder_word(word_living(*holder), SHMBELL_HOLDER_HELD);
	if (entered)
		words->entered[local] = *holder;
}

/* A neighbour joins, ends, or has a word spoilt. */
static void change(struct input *input)
{
	struct shm_machine *words = at(machine.layout.machine);
	uint32_t choice = take_below(input, 256);
	uint32_t local = choice % MOST_RANKS % machine.layout.ranks;
	struct shmbell_rank_status *status = &machine.status->rank[local];
	uint32_t living = word_living(status->holder);

	switch (choice / MOST_RANKS % 8) {
	case 0 ... 3:
		if ((int)local == machine.region.rank)
			return;
		admit(local, choice / 32 % MOST_RANKS, choice < 224);
		break;
	case 4:
		if ((int)local == machine.region.rank)
			return;
		status->holder = holder_word(living, SHMBELL_HOLDER_LEFT + choice / 128);
		break;
	case 5:
		spoil(input, &words->labels[local]);
		break;
	case 6:
		spoil(input, &words->entered[local]);
		break;
	default:
		spoil(input, &status->holder);
	}
	machine.status->epoch++;
}

static void spoil_bypass(struct input *input)
{
	uint32_t choice = take_below(input, 256);
	int self = machine.region.rank, other = (int)(choice % MOST_RANKS % machine.layout.ranks);
	struct shm_bypass *bypass = choice & 4 ? bypass_of(self, other) : bypass_of(other, self);
	struct shm_bypass_words *words = at(machine.layout.bypass_words);
	struct shm_entry *entry = &bypass->entries[bypass->head % BYPASS_ENTRIES];
	uint32_t *const targets[] = { &bypass->head,	   &bypass->tail, &bypass->wants_room,
				      &words[other].watch, &entry->from,  &entry->to,
				      &entry->bytes,	   &entry->offset };

	spoil(input, targets[choice / 8 % ARRAY_SIZE(targets)]);
	words[self].news = 1;
}

void machine_misbehave(struct input *input)
{
	if (take_bool(input))
		spoil_bypass(input);
	else
		change(input);
}

/* What the rank has sent is read first, so that there is room, and something to answer. */
static void empty_bypass(struct shm_bypass *bypass)
{
	const struct shm_entry *last = &bypass->entries[(bypass->tail - 1) % BYPASS_ENTRIES];

	if (bypass->head != bypass->tail)
		note_sent((uint8_t)last->context, last->header,
			  min_u64(last->bytes, COLLECTIVE_DATA_BYTES));
	bypass->head = bypass->tail;
}

static void send_note(struct input *input, const struct endpoint *ep, const struct link *link)
{
	struct shm_bypass *bypass = bypass_of(link->local, machine.region.rank);
	struct shm_entry *entry = &bypass->entries[bypass->tail++ % BYPASS_ENTRIES];
	struct shm_bypass_words *words = at(machine.layout.bypass_words);
	uint64_t spool = machine.layout.spools + (uint64_t)link->local * machine.layout.spool_bytes;
	struct note note;

	empty_bypass(bypass_of(machine.region.rank, link->local));
	take_any_note(input, ep, link->rank, &note);
	*entry = (struct shm_entry){ .from = word_generation(link->holder.word),
				     .to = machine.region.generation,
				     .bytes = (uint32_t)note.bytes,
				     .context = note.context };
	memcpy(entry->header, note.header, sizeof(entry->header));
	memcpy(entry->data, note.data, sizeof(entry->data));
	memcpy(at(spool), note.data, sizeof(note.data));
	take_damage(input, entry, offsetof(struct shm_entry, header));
	words[machine.region.rank].news = 1;
}

/* In the place that the rank reads next. */
static void send_record(struct input *input, const struct shm *shm, const struct link *link)
{
	struct shm_record *record = (void *)&link->in.slots[link->in.head & shm->slot_mask];
	uint32_t choice = take_below(input, 256);
	uint32_t kind = link->in.mine ? choice % (RECORD_BLOCK + 1) : RECORD_HELLO;

	*record = (struct shm_record){ .stamp = link->in.head + 1,
				       .meta = kind << RECORD_KIND_SHIFT,
				       .tag = choice / 64 };
	if (kind == RECORD_HELLO) {
		record->hello.from = word_generation(link->holder.word);
		record->hello.to = machine.region.generation;
	} else {
		record->meta |= choice & 32 ? 8 : 0;
		record->message.bytes = take_length(input, 0);
		record->message.id = kind == RECORD_OFFER ? choice / 64 : 0;
	}
	take_damage(input, record, sizeof(*record));
	shm->shared->news[link->local] = shm->shared->any_news = 1;
}

void machine_deliver(struct input *input, struct endpoint *ep, int rank)
{
	const struct shm *shm = to_shm(ep->shared);

	if (take_below(input, 4) == 3)
		send_record(input, shm, shm_link(shm, rank));
	else
		send_note(input, ep, shm_link(shm, rank));
}

/* Pages come when they are touched. */
int __wrap_memory_reserve_range(int fd UNUSED, uint64_t offset UNUSED, uint64_t bytes)
{
	return bytes > MOST_RESERVED ? fail(ENOMEM, "the stand-in has no more memory") : 0;
}

static void leave(struct region *region)
{
	munmap(machine.status, MEMFD_MEMORY_OFFSET + region->shape.bytes);
	private_close(&region->pool_fd);
	private_close(&region->poll_fd);
	machine.status = NULL;
}

static void wake(struct region *region, const struct rankset *ranks,
		 const struct rankset *polling UNUSED)
{
	for_each_rank(rank, ranks) {
		EXPECT((uint32_t)rank < region->shape.ranks);
		machine.status->rank[rank].events++;
	}
}

static void clear(struct region *region UNUSED)
{
}

static void announce(struct region *region UNUSED)
{
	machine.status->epoch++;
}

static void ring(struct region *region, const struct shmbell_target *target)
{
	if (target->ranks[region->rank / 64] >> region->rank % 64 & 1)
		machine.bells |= target->bells;
}

static uint32_t take_bells(struct region *region UNUSED)
{
	return fetch_set(&machine.bells, 0);
}

static int pid(struct region *region, int rank, uint32_t generation UNUSED)
{
	EXPECT((uint32_t)rank < region->shape.ranks);
	return 0;
}

static const struct region_ops ops = {
	.leave = leave,
	.wake = wake,
	.clear = clear,
	.announce = announce,
	.ring = ring,
	.take_bells = take_bells,
	.pool_cover = memfd_pool_cover,
	.pool_reserve = memfd_pool_reserve,
	.pool_free = memfd_pool_free,
	.pid = pid,
};

static void create(const struct shmbell_shape *shape)
{
	uint64_t bytes = MEMFD_MEMORY_OFFSET + shape->bytes;
	int fd = private_fd(memfd_create("machine", MFD_CLOEXEC));

	EXPECT(fd >= 0 && !ftruncate(fd, (off_t)bytes) && shm_layout_init(&machine.layout, shape));
	machine.status = private_map(fd, 0, bytes, PROT_READ | PROT_WRITE);
	EXPECT(machine.status);
	machine.bells = 0;
	machine.region = (struct region){
		.ops = &ops,
		.shape = *shape,
		.memory = (char *)machine.status + MEMFD_MEMORY_OFFSET,
		.status = machine.status,
		.bells = &machine.bells,
		.rank = -1,
		.poll_fd = private_fd(eventfd(0, EFD_CLOEXEC)),
		.pool_fd = fd,
		.pool_base = align_up(bytes, HUGE_PAGE),
	};
}

int __wrap_memfd_region_join(struct region_request *request, struct region **result)
{
	struct region *region = &machine.region;
	int local;

	/* A joiner that attaches asks for as much memory as rank 0 says. */
	if (max_u64(request->shape.params[PARAM_MEMORY_BYTES],
		    request->shape.params[PARAM_COMMON_BYTES]) > MIB)
		return fail(ENOMEM, "there is not that much memory");
	create(&request->shape);
	/* Others may have been here first, and a predecessor among them. */
	while (take_below(script, 4) == 3)
		change(script);
	local = request->choose(request, region);
	if (local < 0) {
		leave(region);
		return local;
	}
	EXPECT((uint32_t)local < region->shape.ranks);
	region->rank = local;
	region->generation = word_generation(request->holder.word);
	region->events = &machine.status->rank[local].events;
	machine.status->rank[local].holder = request->holder.word;
	/* Most inputs would otherwise have no neighbour. */
	if (!local && region->shape.ranks > 1 && take_below(script, 3) == 2)
		admit(1, ((struct shm_machine *)at(machine.layout.machine))->labels[0] == 1, true);
	machine.status->epoch++;
	/* What a predecessor has left unread. */
	while (take_below(script, 8) == 7) {
		((struct shm_rank *)at(machine.layout.rank))[local].used = 1;
		spoil_bypass(script);
	}
	*result = region;
	return 0;
}
