// SPDX-License-Identifier: MIT
/* Going on from where an earlier holder of our rank stopped, at whatever instruction that was. */
#include "buffer/outlet.h"

#include "base/error.h"
#include "buffer/parcel.h"

static void adopt_buffer(struct loans *loans, struct ref *buffer, uint64_t bytes)
{
	buffer->bytes = min_u64(bytes, 1ULL << MOST_BANK_ORDER);
	account_count(loans, buffer->bytes, 1);
	list_add_tail(&buffer->node, &loans->out);
}

static void adopt_frame(struct loans *loans, struct outlet *outlet, struct ref *ref,
			uint32_t position)
{
	struct sent_frame *sent = &outlet->sent[position & loans->frame_mask];

	ref->outlet = outlet;
	ref->holder = outlet->holder;
	ref->position = position;
	ref->withdrawn = !outlet_has(outlet, position);
	if (ref->withdrawn)
		return;
	sent->link = ref->link;
	sent->parcel = ref->shared && (load_once(&ref->shared->flags) & FRAME_DESCRIPTORS);
}

/* On a device there are no shared references, so ours are made from the queues and the held bits. */
static int inherit_use(struct loans *loans, struct ref **buffers, int number, struct outlet *outlet,
		       uint32_t position)
{
	struct source source = { .parent = buffers[number] };
	int ret = refs_prepare(loans, 2);

	if (ret || !arena_prepare(&loans->arena))
		return ret ?: fail(ENOMEM, "out of memory");
	if (!source.parent) {
		const struct shm_buffer *place = device_place(loans->shm, number);
		uint64_t span = loans->shm->layout.arena_stride;
		uint64_t bytes = min_u64(load_once(&place->bytes), span);

		source.parent = buffers[number] = ref_make(loans, REF_BUFFER, 0);
		source.parent->number = (uint16_t)number;
		source.parent->extent = arena_adopt(
			&loans->arena, list_first(&loans->arena.banks, struct bank, node),
			(uint64_t)loans->rank * span + min_u64(load_once(&place->offset), span),
			bytes ?: 1);
		rankset_remove(&loans->numbers, number);
		adopt_buffer(loans, source.parent, bytes);
	}
	adopt_frame(loans, outlet, ref_make_child(loans, &source, REF_FRAME), position);
	return 0;
}

static int inherit_device_queue(struct loans *loans, struct ref **buffers, struct outlet *outlet)
{
	struct rankset held = { 0 };
	int ret = 0;

	if (!word_held(outlet->holder))
		return 0;
	for (unsigned int i = 0; i < ARRAY_SIZE(outlet->shared->held); i++)
		rankset_set_word(&held, i, load_ordered(&outlet->shared->held[i]));
	for_each_rank(number, &held)
		ret = ret ?: inherit_use(loans, buffers, number, outlet, outlet->head - 1);
	for (uint32_t at = outlet->head; !ret && at != outlet->tail; at++) {
		const struct shm_frame *frame = &outlet->shared->frame[at & loans->frame_mask];

		if (load_once(&frame->to) == word_generation(outlet->holder))
			ret = inherit_use(loans, buffers, load_once(&frame->buffer) % LOAN_BUFFERS,
					  outlet, at);
	}
	return ret;
}

static int inherit_queues(struct loans *loans)
{
	struct ref *buffers[LOAN_BUFFERS] = { 0 };
	int ret = 0;

	for (int rank = 0; rank < loans->ranks; rank++) {
		for_each_number(number, loans->pools ? load_once(&loans->own->queues[rank]) : 1)
		{
			struct outlet *outlet;

			ret = ret ?: outlet_get(loans, rank, (int)number, &outlet);
			ret = ret ?: outlet_open(loans, outlet);
			if (!ret && !loans->pools)
				ret = inherit_device_queue(loans, buffers, outlet);
		}
	}
	return ret;
}

/* Our reference at @link, if it is in use by the ledger's account and we have yet to adopt it. */
static struct ref *unadopted(struct loans *loans, uint64_t link, struct shm_ref *copy)
{
	struct ref *ref;

	if (link_index(link) >= loans->ref_count)
		return NULL;
	ref = table_at(&loans->refs, link_index(link), sizeof(*ref));
	return ref->link == link && !ref->used && !ref_read(loans, link, copy) ? ref : NULL;
}

static void adopt_children(struct loans *loans, struct ref *parent, uint64_t link)
{
	struct ref **place = &parent->children, *child;
	struct shm_ref copy;

	for (; (child = unadopted(loans, link, &copy)); link = copy.sibling) {
		uint64_t number = copy.place >> 32;
		int rank = state_rank(copy.state);
		struct outlet *outlet = NULL;

		child->used = true;
		child->kind = ref_kind(&copy) == REF_JOB ? REF_JOB : REF_FRAME;
		*place = child;
		place = &child->next;
		if (child->kind == REF_FRAME && !(copy.flags & REF_SHARE) && rank < loans->ranks &&
		    number < MAX_SUBSCRIPTIONS && ref_alive(loans, link, copy.state, &copy))
			outlet = outlet_of(loans, rank, (int)number);
		if (outlet)
			adopt_frame(loans, outlet, child, (uint32_t)copy.place);
	}
	*place = NULL;
}

static void adopt(struct loans *loans, uint64_t link)
{
	struct shm_ref copy;
	struct ref *ref = unadopted(loans, link, &copy);

	if (!ref)
		return;
	ref->kind = ref_kind(&copy);
	ref->root = ref->kind == REF_RELAY ? copy.root : link;
	if (ref->kind == REF_BANK) {
		ref->used = true;
		list_add_tail(&ref->node, &loans->old_banks);
	} else if (ref->kind <= REF_RELAY && tree_alive(loans, ref->root)) {
		ref->used = true;
		adopt_children(loans, ref, copy.child);
		ref->offset = ref->children ? ref->children->position : 0;
		if (ref->kind == REF_BUFFER)
			adopt_buffer(loans, ref, copy.bytes);
		else
			list_add_tail(&ref->node, &loans->out);
	}
}

/* Keep the jobs that we have adopted, in their order. */
static void inherit_jobs(struct loans *loans)
{
	uint64_t *place = &loans->own->jobs, link = load_once(place);
	struct shm_ref copy;

	for (uint32_t steps = loans->ref_count; steps && link && !ref_read(loans, link, &copy);
	     steps--, link = copy.next_job) {
		struct ref *job = ref_of(loans, link);

		if (!job || job->kind != REF_JOB || !list_empty(&job->node))
			continue;
		list_add_tail(&job->node, &loans->jobs);
		loans->open_jobs++;
		/* Both pair with ref_read(). */
		store_release(place, link);
		place = &job->shared->next_job;
	}
	store_release(place, 0);
}

static struct ref *ref_at(const struct loans *loans, uint32_t index)
{
	return table_at(&loans->refs, index, sizeof(struct ref));
}

/* Buffers and relays go before any child, as tree_alive() expects. */
static void free_the_rest(struct loans *loans)
{
	loans->free_refs = NULL;
	loans->free_count = 0;
	for (uint32_t index = loans->ref_count; index--;) {
		struct ref *ref = ref_at(loans, index);

		if (!ref->used && ref->kind <= REF_RELAY)
			ref_free(loans, ref);
	}
	for (uint32_t index = loans->ref_count; index--;) {
		struct ref *ref = ref_at(loans, index);

		if (!ref->used && ref->kind > REF_RELAY) {
			ref->kind = REF_FRAME;
			ref_free(loans, ref);
		}
	}
}

static int inherit_refs(struct loans *loans)
{
	int rank = loans->rank;
	int ret = ledger_grow(loans, ledger_count(loans, rank));

	if (ret)
		return ret;
	ref_end_in_hand(loans, rank);
	ref_put_down(loans);
	for (uint32_t index = 0; index < loans->ref_count; index++) {
		struct ref *ref = ref_at(loans, index);

		ref->link = ref_link((uint32_t)(load_once(&ref->shared->state) >> 32), rank, index);
	}
	for (uint32_t index = 0; index < loans->ref_count; index++)
		adopt(loans, ref_at(loans, index)->link);
	inherit_jobs(loans);
	free_the_rest(loans);
	/* So that frames are dropped in about their order. */
	list_sort(&loans->out, list_distance(struct ref, node, offset));
	return 0;
}

int account_inherit(struct loans *loans)
{
	int ret = inherit_queues(loans);

	if (ret || !loans->pools)
		return ret;
	ret = inherit_refs(loans);
	if (!ret && !pool_unswept(loans, loans->rank))
		account_forget_old_banks(loans);
	return ret;
}

void account_forget_old_banks(struct loans *loans)
{
	while (!list_empty(&loans->old_banks))
		ref_free(loans, container_of(loans->old_banks.next, struct ref, node));
}
