// SPDX-License-Identifier: MIT
#include "msg/msg.h"

#include <unistd.h>

#include "base/clock.h"
#include "progress/progress.h"

#define CHUNK_BYTES (128 * KIB) /* at most, unless that makes too many */
#define FILL_BYTES (16 * KIB) /* as in a block, for which a filler's timing is made */
#define BYTES_PER_PASS MIB
#define CHUNK_WAIT (100 * MICROSECOND) /* a sender that is running finishes its chunk in less */

/*
 * The state is the message's id << 32, these flags, and the chunks that nobody has claimed: from the
 * front up to the back. After the start it changes only by compare and exchange. So whoever sees that
 * a chunk is finished also sees its bytes, and none is finished or claimed once the copy is stopped.
 */
#define INDEX_BITS 14
#define INDEX_MASK ((1U << INDEX_BITS) - 1)
#define ONE_FRONT 1ULL
#define ONE_BACK (1ULL << INDEX_BITS)
#define RECEIVING (1ULL << 28) /* the receiver is at the chunk before the front */
#define SENDING (1ULL << 29) /* the sender is at the chunk at the back */
#define STOPPED (1ULL << 30)
#define KNOWN (1ULL << 31) /* the sender has seen that the copy is complete */

/* Chunks are whole pages of the receiver's. What lies around those is the receiver's to copy. */
struct copy {
	struct transport *t;
	int rank;
	uint64_t *word;
	uint32_t id, chunks;
	uint64_t side; /* RECEIVING or SENDING */
	char *to;
	const char *from;
	size_t start, end, chunk_bytes;
};

static uint32_t front(uint64_t state)
{
	return state & INDEX_MASK;
}

static uint32_t back(uint64_t state)
{
	return (state >> INDEX_BITS) & INDEX_MASK;
}

static bool complete(uint64_t state, uint32_t id)
{
	return direct_id(state) == id && front(state) == back(state) &&
	       !(state & (RECEIVING | SENDING | STOPPED));
}

static bool stopped(uint64_t state, uint32_t id)
{
	return direct_id(state) != id || (state & STOPPED) || front(state) > back(state);
}

static bool has_unclaimed(uint64_t state, uint32_t id)
{
	return !stopped(state, id) && front(state) < back(state);
}

static struct direct_words *words_of(const struct msg *msg, int rank, bool incoming)
{
	struct transport *t = msg->ep->shared;

	return t->ops->direct_words(t, rank, incoming);
}

/* Both sides must come to the same chunks. An even number lets them take half each. */
static struct copy plan(const struct msg *msg, int rank, uint32_t id, uint64_t side, char *to,
			const char *from, size_t bytes)
{
	size_t page = (size_t)getpagesize(), start = min_u64(-(uintptr_t)to & (page - 1), bytes);
	size_t whole = (bytes - start) & -page;
	size_t chunks = 2 * min_u64(divide_up(bytes, 2 * CHUNK_BYTES), INDEX_MASK / 2);
	size_t chunk_bytes = max_u64((divide_up(whole, chunks) + page - 1) & -page, page);

	return (struct copy){
		.t = msg->ep->shared,
		.rank = rank,
		.word = &words_of(msg, rank, side == RECEIVING)->state,
		.id = id,
		.chunks = (uint32_t)max_u64(divide_up(whole, chunk_bytes), 1),
		.side = side,
		.to = to,
		.from = from,
		.start = start,
		.end = start + whole,
		.chunk_bytes = chunk_bytes,
	};
}

/* Gives the offset of chunk @index, and its length. One that does not exist is empty. */
static size_t chunk_at(const struct copy *copy, uint32_t index, size_t *bytes)
{
	size_t offset = min_u64(copy->start + (uint64_t)index * copy->chunk_bytes, copy->end);

	*bytes = min_u64(copy->chunk_bytes, copy->end - offset);
	return offset;
}

/* Finish our chunk if we have one, and claim the next if we want @more. Gives the new state. */
static uint64_t turn(const struct copy *copy, uint64_t state, bool more)
{
	uint64_t next;

	do {
		if (direct_id(state) != copy->id)
			return state;
		next = state & ~copy->side;
		if (more && has_unclaimed(state, copy->id))
			next = (copy->side == RECEIVING ? state + ONE_FRONT : state - ONE_BACK) |
			       copy->side;
	} while (next != state && !compare_exchange(copy->word, &state, next));
	return next;
}

static void write_chunk(const struct copy *copy, size_t offset, size_t bytes)
{
	struct filler *filler = &copy->t->ep->msg->direct.rank[copy->rank].out.filler;
	struct iovec iov = { (void *)(copy->from + offset), bytes };
	struct payload payload = { .iov = &iov };

	while (payload.sent < bytes)
		fill_block(filler, &payload, copy->to + offset + payload.sent,
			   min_u64(bytes - payload.sent, FILL_BYTES));
}

/* Copy the chunk that @state gives us, if any, and more. We keep no claim beyond the pass. */
static uint64_t copy_chunks(const struct copy *copy, uint64_t state)
{
	struct endpoint *ep = copy->t->ep;
	size_t budget = divide_up(BYTES_PER_PASS, copy->chunk_bytes);

	for (; budget && direct_id(state) == copy->id && (state & copy->side); budget--) {
		uint32_t index = copy->side == RECEIVING ? front(state) - 1 : back(state);
		size_t bytes, offset = chunk_at(copy, index, &bytes);

		if (copy->side == SENDING)
			write_chunk(copy, offset, bytes);
		else
			memcpy(copy->to + offset, copy->from + offset, bytes);
		state = turn(copy, state, budget > 1);
		ep->work++;
	}
	copy->t->ops->direct_changed(copy->t, copy->rank);
	/* Nothing else would make a sleeper go on with the rest. */
	if (has_unclaimed(state, copy->id))
		endpoint_event(ep);
	/* The other side's last chunk is about to be finished, and a whole pass would be slower. */
	for (uint32_t spins = progress_short_spins(ep);
	     spins && !stopped(state, copy->id) && front(state) == back(state) &&
	     !complete(state, copy->id) && !load_once(&ep->contenders);
	     spins--) {
		cpu_relax();
		/* Pairs with turn(). */
		state = load_acquire(copy->word);
	}
	return state;
}

/* Stop the copy @id, unless it is complete. Gives the new state. */
static uint64_t stop(uint64_t *word, uint32_t id)
{
	/* Pairs with turn(). Ordered for direct_retract(). */
	uint64_t state = load_ordered(word);

	while (direct_id(state) == id && !(state & STOPPED) && !complete(state, id))
		if (compare_exchange(word, &state, state | STOPPED))
			return state | STOPPED;
	return state;
}

static void close_if_open(struct msg *msg, struct open_range *open)
{
	if (open->data)
		msg->direct.ops->close(msg->ep, open);
	open->data = NULL;
}

bool direct_reaches(const struct msg *msg, int rank)
{
	return msg->direct.ops && rank != msg->ep->rank &&
	       msg->ep->peers[rank].transport->ops->direct_words;
}

bool direct_offer(struct msg *msg, struct shmbell_request *request)
{
	const struct iovec *iov = request->payload.iov;
	struct direct *direct = &msg->direct;
	int rank = request->status.rank;

	/* Descriptors go with the last fragment, and a send that only tries makes no RTS. */
	if (!direct_reaches(msg, rank) || request->descriptors || request->only_try ||
	    iov->iov_len != request->bytes ||
	    !direct->ops->share(msg->ep, iov->iov_base, request->bytes, request->status.peer, false,
				&request->source))
		return false;
	direct->rank[rank].out.offers++;
	return true;
}

uint32_t direct_poll(struct msg *msg, int rank)
{
	struct direct_out *out = &msg->direct.rank[rank].out;

	/* Pairs with direct_begin() and turn(). */
	out->state = load_acquire(&words_of(msg, rank, false)->state);
	return direct_id(out->state);
}

/* The words may be a later copy's already, but then no claim on this one succeeds. */
static void open_target(struct msg *msg, const struct shmbell_request *request)
{
	int rank = request->status.rank;
	struct direct_out *out = &msg->direct.rank[rank].out;
	const struct direct_words *words = words_of(msg, rank, false);
	struct shared_range target = { load_once(&words->target.key),
				       load_once(&words->target.offset) };

	close_if_open(msg, &out->target);
	out->opened = request->id;
	if (target.key)
		msg->direct.ops->open(msg->ep, rank, &target, request->bytes, true, &out->target);
}

bool direct_help(struct msg *msg, struct shmbell_request *request)
{
	int rank = request->status.rank;
	struct direct_out *out = &msg->direct.rank[rank].out;
	uint32_t id = request->id;

	if (has_unclaimed(out->state, id) && out->opened != id)
		open_target(msg, request);
	if (has_unclaimed(out->state, id) && out->target.data) {
		struct copy copy = plan(msg, rank, id, SENDING, out->target.data,
					request->payload.iov->iov_base, request->bytes);

		out->state = copy_chunks(&copy, turn(&copy, out->state, true));
	}
	return complete(out->state, id) || stopped(out->state, id);
}

bool direct_retract(struct msg *msg, struct shmbell_request *request)
{
	int rank = request->status.rank;
	struct transport *t = msg->ep->shared;
	struct direct_out *out = &msg->direct.rank[rank].out;
	uint64_t *word = &words_of(msg, rank, false)->state, state;
	uint32_t id = request->id;

	/* Pairs with direct_begin(): either its open fails, or we see the state that it has set. */
	msg->direct.ops->revoke(msg->ep, &request->source, false);
	state = id ? stop(word, id) : STOPPED;
	if (direct_id(state) == id && !(state & RECEIVING))
		msg->direct.ops->revoke(msg->ep, &request->source, true);
	if (out->opened == id) {
		close_if_open(msg, &out->target);
		out->opened = 0;
	}
	request->source.key = 0;
	out->offers--;
	if (!complete(state, id))
		return false;
	out->known = id;
	/* Our next RTS will say that we know, but those that have gone did not. */
	if (out->offers && compare_exchange(word, &state, state | KNOWN))
		t->ops->direct_changed(t, rank);
	return true;
}

/* The state is all that tells a sender of its success, so it stays until the sender has seen it. */
bool direct_holds_back(struct msg *msg, int rank)
{
	const struct shmbell_message *next =
		list_first(&msg->match.announced[rank].wanted, struct shmbell_message, rts);
	struct direct_in *in = &msg->direct.rank[rank].in;
	uint32_t id = direct_id(in->state);

	if (!next || !next->source.key || next->envelope.sender != in->sender ||
	    !complete(in->state, id) || in->known == id)
		return false;
	in->state = load_once(&words_of(msg, rank, true)->state);
	if (in->state & KNOWN)
		return false;
	rankset_add(&msg->direct.held_back, rank);
	return true;
}

static struct copy plan_receive(const struct msg *msg, const struct shmbell_message *message)
{
	int rank = message_rank(message);

	return plan(msg, rank, message->id, RECEIVING, message->receiver->data,
		    msg->direct.rank[rank].in.source.data, message->envelope.bytes);
}

static bool writing(uint64_t state, uint32_t id)
{
	return direct_id(state) == id && (state & SENDING);
}

/* The copy is stopped or complete. See to it that no more of the sender's writes show. */
static bool shut_out(struct msg *msg, const struct copy *copy, struct direct_in *in)
{
	const struct range_ops *ops = msg->direct.ops;
	size_t offset, bytes;

	if (unlikely(writing(in->state, copy->id))) {
		int64_t deadline = clock_now() + CHUNK_WAIT;

		while (writing(in->state, copy->id) && clock_now() < deadline) {
			cpu_relax();
			/* Pairs with turn(). */
			in->state = load_acquire(copy->word);
		}
	}
	if (likely(!writing(in->state, copy->id))) {
		ops->revoke(msg->ep, &in->target, true);
		return true;
	}
	offset = chunk_at(copy, back(in->state), &bytes);
	return !bytes || ops->evict(msg->ep, &in->target, copy->to + offset, bytes);
}

/* False if there is no memory to shut the sender out; the copy then stays stopped. */
static bool end_copy(struct msg *msg, const struct copy *copy, bool wanted)
{
	struct direct_in *in = &msg->direct.rank[copy->rank].in;
	struct shmbell_message *message = in->message;

	in->state = stop(copy->word, copy->id);
	close_if_open(msg, &in->source);
	if (in->target.key && !shut_out(msg, copy, in))
		return false;
	in->message = NULL;
	message->direct = false;
	rankset_remove(&msg->direct.copying, copy->rank);
	msg->ep->work++;
	if (complete(in->state, copy->id)) {
		msg->match.reassembly[copy->rank].cleared = NULL;
		return true;
	}
	in->sender = 0;
	if (wanted)
		receive_emit_cts(msg, message);
	return true;
}

/* Deliver the message if the copy was complete. */
static bool conclude(struct msg *msg, const struct copy *copy)
{
	struct direct_in *in = &msg->direct.rank[copy->rank].in;
	struct shmbell_message *message = in->message;

	if (!end_copy(msg, copy, true))
		return false;
	if (complete(in->state, copy->id))
		match_append(&msg->match, message, copy->to, message->envelope.bytes);
	return true;
}

static void go_on(struct msg *msg, const struct copy *copy)
{
	struct direct_in *in = &msg->direct.rank[copy->rank].in;

	if (in->source.data && (in->state & RECEIVING)) {
		in->message->stalled = false;
		in->state = copy_chunks(copy, in->state);
	}
	if (!in->source.data || complete(in->state, copy->id) || stopped(in->state, copy->id))
		conclude(msg, copy);
}

/* Gives the state once the sender has begun, or else with a chunk for us. */
static uint64_t await_sender(const struct copy *copy, uint64_t state)
{
	for (uint32_t spins = progress_short_spins(copy->t->ep); spins; spins--) {
		/* Pairs with turn(). */
		uint64_t now = load_acquire(copy->word);

		if (now != state)
			return now;
		cpu_relax();
	}
	return turn(copy, state, true);
}

bool direct_begin(struct msg *msg, struct shmbell_message *message)
{
	const struct shmbell_request *request = message->receiver;
	int rank = message_rank(message);
	struct direct *direct = &msg->direct;
	struct direct_in *in = &direct->rank[rank].in;
	size_t bytes = message->envelope.bytes;
	struct direct_words *words;
	struct copy copy;

	if (!request)
		return false;
	in->message = message;
	in->sender = message->envelope.sender;
	message->direct = true;
	rankset_add(&direct->copying, rank);
	copy = plan_receive(msg, message);
	/* A receive that only tries would hardly wait for the sender's chunk. */
	if (request->only_try ||
	    !direct->ops->share(msg->ep, copy.to, bytes, in->sender, true, &in->target))
		in->target.key = 0;
	words = container_of(copy.word, struct direct_words, state);
	store_once(&words->target.key, in->target.key);
	store_once(&words->target.offset, in->target.offset);
	in->leave_to_sender &=
		in->target.key && progress_short_spins(msg->ep) && bytes <= BYTES_PER_PASS;
	in->state = (uint64_t)copy.id << 32 | copy.chunks * ONE_BACK |
		    (in->leave_to_sender ? 0 : RECEIVING | ONE_FRONT);
	/* Pairs with direct_poll(); and, ahead of the open, with direct_retract(). */
	store_ordered(copy.word, in->state);
	if (in->target.key)
		copy.t->ops->direct_changed(copy.t, rank);

	direct->ops->open(msg->ep, rank, &message->source, bytes, false, &in->source);
	copy.from = in->source.data;
	if (copy.from) {
		memcpy(copy.to, copy.from, copy.start);
		memcpy(copy.to + copy.end, copy.from + copy.end, bytes - copy.end);
	}
	if (in->leave_to_sender && copy.from)
		in->state = await_sender(&copy, in->state);
	go_on(msg, &copy);
	return true;
}

void direct_advance(struct msg *msg)
{
	for_each_rank(rank, &msg->direct.copying) {
		struct direct_in *in = &msg->direct.rank[rank].in;
		struct copy copy = plan_receive(msg, in->message);

		/* Pairs with turn(). */
		in->state = load_acquire(copy.word);
		if (in->source.data && !(in->leave_to_sender && (in->state & SENDING)))
			in->state = turn(&copy, in->state, true);
		go_on(msg, &copy);
	}
}

bool direct_recall(struct msg *msg, struct shmbell_message *message, bool wanted)
{
	struct copy copy = plan_receive(msg, message);

	if (!end_copy(msg, &copy, wanted))
		return false;
	if (complete(msg->direct.rank[copy.rank].in.state, copy.id))
		message->received = message->envelope.bytes;
	return true;
}

bool direct_exclude(struct msg *msg, const void *data, size_t bytes)
{
	bool excluded = true;

	for_each_rank(rank, &msg->direct.copying) {
		const struct direct_in *in = &msg->direct.rank[rank].in;
		struct copy copy = plan_receive(msg, in->message);

		if (in->target.key && ((uintptr_t)copy.to - (uintptr_t)data < bytes ||
				       (uintptr_t)data - (uintptr_t)copy.to < copy.end))
			excluded &= conclude(msg, &copy);
	}
	return excluded;
}

/* The low half, which comes first, changes with every step. */
static void watch_state(struct watch *watch, const struct direct_words *words, uint64_t state)
{
	watch_word(watch, (const uint32_t *)&words->state, (uint32_t)state);
}

void direct_watch(struct msg *msg, struct watch *watch)
{
	struct direct *direct = &msg->direct;

	for_each_rank(rank, &msg->ep->sending)
		if (direct->rank[rank].out.offers)
			watch_state(watch, words_of(msg, rank, false),
				    direct->rank[rank].out.state);
	for_each_rank(rank, &direct->copying)
		watch_state(watch, words_of(msg, rank, true), direct->rank[rank].in.state);
	for_each_rank(rank, &direct->held_back)
		watch_state(watch, words_of(msg, rank, true), direct->rank[rank].in.state);
	rankset_clear(&direct->held_back);
}
