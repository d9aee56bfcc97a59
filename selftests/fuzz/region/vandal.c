// SPDX-License-Identifier: MIT
/*
 * The peer that writes rubbish. The compiler calls it before each load and each comparison in the
 * library, so it can change a word between any two instructions, and do so again in the next run.
 */
#include "region.h"

#include <string.h>

#include "coll/engine.h"
#include "coll/shrink.h"
#include "group/group.h"
#include "transport/shm/pools.h"
#include "transport/shm/queue.h"

#define RECENT 256
#define AMBUSHES 4
#define FIRST_REFS 16 /* of a ledger, which are the first to be used */

struct word {
	void *at;
	size_t bytes;
};

enum trick {
	SPOIL, /* the word that is about to be read */
	OBLIGE, /* give it about the value that it is then compared with */
	FIDGET, /* keep changing it until the call ends */
	PREEMPT, /* let another rank run */
	TRICKS
};

static struct {
	struct word recent[RECENT]; /* those that the library has read */
	unsigned int count;
	struct ambush {
		uint32_t loads; /* until it strikes; 0 if it is not set */
		enum trick trick;
		struct input rubbish;
	} ambush[AMBUSHES];
	struct {
		struct word word;
		struct input rubbish;
	} obliged, fidgeting;
	uint64_t loaded; /* from the obliged word */
	/* Whatever slot is read next is full, until the call ends. */
	bool flooding_records, flooding_frames;
	struct input flood;
} vandal;

static uint64_t read_word(struct word word)
{
	return word.bytes == 8 ? *(uint64_t *)word.at : *(uint32_t *)word.at;
}

static void write_word(struct word word, uint64_t value)
{
	world.spoilt = true;
	if (word.bytes == 8)
		*(uint64_t *)word.at = value;
	else
		*(uint32_t *)word.at = (uint32_t)value;
}

static void spoil(struct word word, struct input rubbish)
{
	write_word(word, take_rubbish(&rubbish, read_word(word)));
}

/* Pass over what take_rubbish() would read, and keep it for later. */
static struct input save_rubbish(struct input *input)
{
	struct input saved = *input;

	take_rubbish(input, 0);
	return saved;
}

void vandal_reset(void)
{
	memset(&vandal, 0, sizeof(vandal));
}

void vandal_rest(void)
{
	vandal.fidgeting.word.at = NULL;
	vandal.flooding_records = false;
	vandal.flooding_frames = false;
}

/* The region or the window, whichever has @at. */
static struct word area_of(const void *at)
{
	if ((uintptr_t)at - (uintptr_t)world.window < WINDOW_BYTES)
		return (struct word){ world.window, WINDOW_BYTES };
	return (struct word){ world.header, world.bytes };
}

/* A word that was read lately, or one near it. */
static struct word take_word(struct input *input)
{
	struct word word = vandal.recent[(vandal.count - take_below(input, RECENT)) % RECENT];
	uint32_t distance = take_below(input, 256);
	struct word area = area_of(word.at);
	size_t offset;

	if (!word.at)
		word = (struct word){ world.header, sizeof(uint32_t) };
	offset = (size_t)((char *)word.at - (char *)area.at);
	if (distance >= 128)
		offset += (distance - 160) * word.bytes;
	word.at = (char *)area.at + offset % area.bytes;
	return word;
}

void vandal_scribble(struct input *input)
{
	struct word word = take_word(input);

	spoil(word, save_rubbish(input));
}

void vandal_wipe(struct input *input)
{
	struct word word = take_word(input), area = area_of(word.at);
	char *end = (char *)area.at + area.bytes, *at = word.at;
	size_t bytes = min_u64((size_t)8 << take_below(input, 10), (size_t)(end - at));
	struct input rubbish = save_rubbish(input);

	for (end = at + bytes; at < end; at += word.bytes)
		spoil((struct word){ at, word.bytes }, rubbish);
}

void vandal_ambush(struct input *input)
{
	struct ambush *ambush = &take_among(input, vandal.ambush);

	ambush->trick = take_below(input, TRICKS);
	ambush->loads = (take_below(input, 256) >> take_below(input, 4)) + 1;
	ambush->rubbish = save_rubbish(input);
}

void vandal_flood(struct input *input)
{
	vandal.flooding_frames = take_bool(input);
	vandal.flooding_records = take_below(input, 8) == 7;
	vandal.flood = take_part(input, 4);
}

/* A record in its proper place and with a proper stamp, whose fields are plausible or not. */
static void forge(struct input *input, struct shm_record *record)
{
	uint32_t kind = take_below(input, RECORD_BLOCK + 2), bytes = take_below(input, 256);

	record->meta = kind << RECORD_KIND_SHIFT | bytes;
	record->tag = take_below(input, 4);
	record->message.bytes = take_below(input, 256);
	record->message.id = take_below(input, 4);
	record->message.flags = take_below(input, 4);
	world.spoilt = true;
}

static void push(struct input *input, struct endpoint *ep, int to, struct shm_record *record)
{
	struct shm *shm = to_shm(ep->transport);
	struct link *link = &shm->links[to];

	take_damage(input, record, sizeof(*record));
	if (meta_slots(record->meta) > queue_room(shm, &link->out))
		return;
	memcpy(queue_tail(shm, &link->out)->data, record->data, sizeof(record->data));
	queue_push(shm, &link->out, record->meta, record->tag, 1);
	link->out.short_until = link->out.tail;
	link->shared->news[ep->rank] = 1;
	link->shared->any_news = 1;
}

void vandal_forge(struct input *input, struct shmbell_group *sender)
{
	int to = (int)(take_below(input, MEMBERS) % world.layout.ranks);
	struct shm_record record = { 0 };

	forge(input, &record);
	push(input, sender->ep, to, &record);
}

void vandal_campaign(struct input *input, struct shmbell_group *sender)
{
	const struct context *context = &sender->context;
	int to = context->map[take_below(input, MEMBERS) % (uint32_t)context->ranks];
	uint32_t id = CONTEXT_CONTROL | team_remote_id(context->team, to);
	uint32_t choice = take_below(input, 256);
	struct vote vote = { .term = sender->ep->msg->match.terms[context->id],
			     .kind = take_below(input, VOTE_RELAY + 2) };
	struct shm_record record = { 0 };

	vote.term.epoch.round += choice / 8 % 8 == 7;
	for (int rank = 0; rank < MEMBERS; rank++)
		vote.survivors[rank] = (struct survivor){ (uint32_t)take(input, 1), 1, choice % 4,
							  !(choice >> rank & 4) };
	memcpy(record.data, &vote, sizeof(record.data));
	if (choice / 64 == 1) {
		id = CONTEXT_NOTICE;
		record.tag = (uint64_t)(choice % 4) << 40 | (uint64_t)(choice / 4 % 4) << 32 |
			     choice / 16 % 4;
	}
	record.meta = RECORD_WHOLE << RECORD_KIND_SHIFT | id << RECORD_CONTEXT_SHIFT |
		      sizeof(record.data);
	world.spoilt = true;
	push(input, sender->ep, to, &record);
}

/* The library copies a split's entry and an uneven call's summary, which tells us of no load. */
void vandal_upstage(struct input *input, struct shmbell_group *sender)
{
	struct steps *steps = &sender->coll->steps;
	char *data = (char *)steps->inbox(steps, steps->rank, 0);
	uint32_t place = take_below(input, 256);
	long index = place < 224 ? place % 4 : 223L - place;

	spoil((struct word){ data + index * (long)sizeof(uint32_t), sizeof(uint32_t) },
	      save_rubbish(input));
}

static struct shm_pool *pool_of(uint32_t rank)
{
	return (struct shm_pool *)(world.memory + world.layout.pool_words) + rank;
}

/* A ledger starts with these. */
static uint64_t queues_bytes(void)
{
	return (uint64_t)MAX_SUBSCRIPTIONS * world.layout.ranks * world.layout.frames_stride;
}

/* Gives NULL if that rank has no ledger. */
static struct shm_ref *take_ref(struct input *input, uint64_t *link)
{
	uint32_t choice = take_below(input, 256), index = choice % FIRST_REFS;
	uint32_t rank = choice / FIRST_REFS % (uint32_t)min_u64(world.layout.ranks, 3);
	uint64_t ledger = pool_of(rank)->ledger / POOL_GRANULE * POOL_GRANULE;
	struct shm_ref *ref =
		window_at(ledger + align_up(queues_bytes(), POOL_GRANULE) + index * sizeof(*ref),
			  sizeof(*ref));

	*link = ref_link(ref ? (uint32_t)(ref->state >> 32) : 0, (int)rank, index);
	return ledger ? ref : NULL;
}

/* Spoil one word of the first frame in each of @pool's first queues. */
static void spoil_frames(struct input *input, const struct shm_pool *pool)
{
	uint64_t start = pool->ledger / POOL_GRANULE * POOL_GRANULE,
		 stride = world.layout.frames_stride;
	uint32_t index = take_below(input, LINE / sizeof(uint64_t));
	struct input rubbish = save_rubbish(input);

	for (uint32_t queue = 0; queue < 2 * world.layout.ranks && queue < MEMBERS; queue++) {
		struct shm_frames *frames = window_at(start + queue * stride, stride);

		if (frames)
			spoil((struct word){ (uint64_t *)&frames->frame[frames->head %
									world.layout.frame_slots] +
						     index,
					     sizeof(uint64_t) },
			      rubbish);
	}
}

void vandal_relink(struct input *input)
{
	uint64_t own, other;
	struct shm_ref *ref = world.device ? NULL : take_ref(input, &own);
	struct shm_pool *pool;
	uint32_t choice;

	if (!ref)
		return;
	pool = pool_of((uint32_t)link_rank(own));
	choice = take_below(input, 256);
	if (choice / 32 % 4 == 1) {
		spoil_frames(input, pool);
	} else if (choice < 128) {
		uint64_t *links[] = { &ref->root, &ref->child, &ref->sibling, &pool->jobs,
				      &pool->in_hand };

		take_ref(input, &other);
		write_word((struct word){ links[choice % ARRAY_SIZE(links)], sizeof(other) },
			   choice & 64 ? own : other);
	} else {
		uint32_t *words = choice < 224 ? (uint32_t *)ref : (uint32_t *)pool;

		spoil((struct word){ words + choice % (LINE / sizeof(*words)), sizeof(*words) },
		      save_rubbish(input));
	}
}

/* The stamp that completes @slot of a queue whose reader has passed @head. */
static uint32_t stamp_for(uint64_t slot, uint32_t head, uint32_t slots)
{
	return head + (((uint32_t)slot - head) & (slots - 1)) + 1;
}

static void flood_records(uint64_t offset)
{
	const struct shm_layout *layout = &world.layout;
	uint64_t pair = (offset - layout->pairs) / layout->pair_stride;
	uint64_t within = (offset - layout->pairs) % layout->pair_stride - sizeof(struct shm_pair);
	uint64_t to = pair / layout->ranks, from = pair % layout->ranks;
	struct shm_record *record = (void *)(world.memory + offset);
	struct input input = vandal.flood;
	struct shm_pair *readers;

	if (to >= layout->ranks || within % LINE || within / LINE >= layout->slots)
		return;
	readers = (void *)(world.memory + layout->pairs +
			   (from * layout->ranks + to) * layout->pair_stride);
	if (record->stamp == stamp_for(within / LINE, readers->head, layout->slots))
		return;
	record->stamp = stamp_for(within / LINE, readers->head, layout->slots);
	forge(&input, record);
	((struct shm_rank *)(world.memory + layout->rank))[to].news[from] = 1;
	((struct shm_rank *)(world.memory + layout->rank))[to].any_news = 1;
}

/* How far @at is into a queue of frames, or 0 if it is in none. */
static uint64_t within_queue(const char *at)
{
	const struct shm_layout *layout = &world.layout;
	uint64_t offset = (uintptr_t)at - (uintptr_t)world.memory - layout->frames;

	if (world.device)
		return offset < layout->arenas - layout->frames ? offset % layout->frames_stride :
								  0;
	if (area_of(at).at != world.window)
		return 0;
	for (uint32_t rank = 0; rank < layout->ranks && rank < MEMBERS; rank++) {
		uint64_t ledger = pool_of(rank)->ledger;

		offset = (uint64_t)(at - world.window) - ledger;
		if (ledger && ledger < WINDOW_BYTES / 2 && !(ledger % LINE) &&
		    offset < queues_bytes())
			return offset % layout->frames_stride;
	}
	return 0;
}

static void flood_frames(void *at)
{
	const struct shm_layout *layout = &world.layout;
	uint64_t within = within_queue(at);
	struct shm_frames *frames = (void *)((char *)at - within);
	struct input input = vandal.flood;
	struct shm_frame *frame = at;

	if (within < sizeof(*frames) || within % LINE)
		return;
	frame->stamp = stamp_for(frame - frames->frame, frames->head, layout->frame_slots);
	frame->to = take_below(&input, 4);
	frame->from = take_below(&input, 4);
	frame->buffer = take_below(&input, 256);
	world.spoilt = true;
}

static void strike(const struct ambush *ambush, struct word word)
{
	switch (ambush->trick) {
	case SPOIL:
		spoil(word, ambush->rubbish);
		break;
	case OBLIGE:
		vandal.obliged = (typeof(vandal.obliged)){ word, ambush->rubbish };
		vandal.loaded = read_word(word);
		break;
	case FIDGET:
		vandal.fidgeting = (typeof(vandal.fidgeting)){ word, ambush->rubbish };
		break;
	default:
		interlude();
	}
}

static void fidget(void)
{
	if (vandal.fidgeting.word.at)
		spoil(vandal.fidgeting.word, vandal.fidgeting.rubbish);
}

static NOINLINE void before_shared_load(struct word word)
{
	uint64_t offset = (uintptr_t)word.at - (uintptr_t)world.memory;

	stopwatch_count_load();
	if (!word.at)
		return;
	if (word.at != vandal.recent[vandal.count % RECENT].at)
		vandal.recent[++vandal.count % RECENT] = word;
	fidget();
	if (vandal.flooding_records && offset < world.bytes)
		flood_records(offset);
	if (vandal.flooding_frames)
		flood_frames(word.at);
	for (struct ambush *ambush = vandal.ambush; ambush < vandal.ambush + AMBUSHES; ambush++)
		if (ambush->loads && !--ambush->loads)
			strike(ambush, word);
}

static ALWAYS_INLINE void before_load(void *at, size_t bytes)
{
	if ((uintptr_t)at - (uintptr_t)world.header < world.bytes)
		before_shared_load((struct word){ at, bytes });
	else if (in_slots(at))
		before_shared_load((struct word){ window_for(at), bytes });
}

static ALWAYS_INLINE void before_comparison(uint64_t a, uint64_t b)
{
	fidget();
	if (!vandal.obliged.word.at || (a != vandal.loaded && b != vandal.loaded))
		return;
	write_word(vandal.obliged.word, a == vandal.loaded ? b : a);
	if (take_bool(&vandal.obliged.rubbish))
		write_word(vandal.obliged.word, read_word(vandal.obliged.word) + 1);
	vandal.obliged.word.at = NULL;
}

void __sanitizer_cov_load4(uint32_t *at)
{
	before_load(at, sizeof(*at));
}

void __sanitizer_cov_load8(uint64_t *at)
{
	before_load(at, sizeof(*at));
}

/* libFuzzer would look for these values in the input, where they are not. */
void __wrap___sanitizer_cov_trace_cmp4(uint32_t a, uint32_t b)
{
	before_comparison(a, b);
}

void __wrap___sanitizer_cov_trace_cmp8(uint64_t a, uint64_t b)
{
	before_comparison(a, b);
}

void __wrap___sanitizer_cov_trace_const_cmp4(uint32_t a, uint32_t b)
{
	before_comparison(a, b);
}

void __wrap___sanitizer_cov_trace_const_cmp8(uint64_t a, uint64_t b)
{
	before_comparison(a, b);
}
