/* SPDX-License-Identifier: MIT */
/* An owner's account of its buffers: their memory, who uses each, and how it gets them back. */
#ifndef BUFFER_ACCOUNT_H
#define BUFFER_ACCOUNT_H

#include "buffer/ledger.h"

/* pool.c. Those that give an int set the error text. */
int pool_start(struct loans *loans, uint64_t loan_bytes);
/* Add a bank in which @bytes fit. */
int pool_grow(struct loans *loans, uint64_t bytes);
bool pool_is_warm(const struct extent *extent);
/* How much of @extent has no memory. */
uint64_t pool_lacks(const struct extent *extent);
int pool_warm(struct loans *loans, const struct extent *extent);
/* Free the gaps' memory down to @keep: with @idle, only what is not warm. Whether any was warm. */
bool pool_trim(struct loans *loans, uint64_t keep, bool idle);

/* trim.c. Give idle memory back within a few periods. */
void trim_soon(struct loans *loans);
void trim_now(struct loans *loans);

/* job.c */
void job_unlink(struct loans *loans, struct ref *job);

/* account.c. Ours, or NULL if it has been freed. */
struct ref *ref_of(const struct loans *loans, uint64_t link);
bool child_in_use(struct loans *loans, const struct ref *parent, const struct ref *child);
void account_prune(struct loans *loans, struct ref *parent);
/* Get back those of the latest buffers that are no longer in use, and try @older others. */
void account_reclaim(struct loans *loans, uint64_t older);
/* Get back the oldest buffer that only frames which may be dropped keep. Whether there was one. */
bool account_drop_oldest(struct loans *loans);
/* Have ranks tell us of their next release. Whether that is new, and so needs a new look. */
bool account_ask(struct loans *loans);
/* A rank that keeps a buffer, or -1. */
int account_keeper(struct loans *loans);

/* relay.c. Our buffer or relay, under which references to @root go. Needs a free one, and sets the error text. */
int account_find_parent(struct loans *loans, uint64_t root, struct ref **parent);
/* Whether all frames that others have made of our @buffer may be dropped. With @really, they are. */
bool relays_drop(struct loans *loans, const struct ref *buffer, bool really);

/* inherit.c. Take over the frames that earlier holders of our rank have published. */
int account_inherit(struct loans *loans);
void account_forget_old_banks(struct loans *loans);

#define RECLAIM_ALL UINT64_MAX

static inline int refs_prepare(struct loans *loans, uint32_t count)
{
	return likely(loans->free_count >= count) ? 0 : ledger_grow(loans, count);
}

static inline void ref_set_state(struct ref *ref, uint64_t state)
{
	/* Pairs with ref_read(), and with the claims of frames and jobs. */
	if (ref->shared)
		store_release(&ref->shared->state, state);
}

/* The frame or job can be found by whoever is to take it. */
static inline void ref_put_down(struct loans *loans)
{
	/* Not before that, or a kill between the two would leave it alive and out of reach. */
	if (loans->own)
		store_release(&loans->own->in_hand, 0);
}

/* Takes one that is free, and leaves its state to the caller. */
static ALWAYS_INLINE struct ref *ref_make(struct loans *loans, enum ref_kind kind, uint32_t flags)
{
	struct ref *ref = loans->free_refs;

	loans->free_refs = ref->next;
	loans->free_count--;
	ref->kind = kind;
	ref->used = true;
	ref->withdrawn = false;
	ref->outlet = NULL;
	ref->children = NULL;
	ref->extent = NULL;
	ref->root = ref->link;
	if (ref->shared) {
		store_once(&ref->shared->root, 0);
		store_once(&ref->shared->child, 0);
		store_once(&ref->shared->from, loans->generation);
		store_once(&ref->shared->flags, flags | kind << REF_KIND_SHIFT);
	}
	return ref;
}

static ALWAYS_INLINE void ref_free(struct loans *loans, struct ref *ref)
{
	if (ref->kind == REF_JOB)
		job_unlink(loans, ref);
	list_del(&ref->node);
	/* No link has the serial 0. */
	ref->link += ref->link >> 32 == UINT32_MAX ? 2ULL << 32 : 1ULL << 32;
	ref_set_state(ref, ref_state(ref->link, REF_FREE, 0, 0));
	/* Pairs with ref_read(). */
	release_fence();
	ref->used = false;
	ref->next = loans->free_refs;
	loans->free_refs = ref;
	loans->free_count++;
}

/* A frame or job of @source, which is in hand until the caller says otherwise. */
static ALWAYS_INLINE struct ref *ref_make_child(struct loans *loans, const struct source *source, enum ref_kind kind)
{
	struct ref *parent = source->parent, *child = ref_make(loans, kind, source->flags);

	child->next = parent->children;
	parent->children = child;
	if (!child->shared)
		return child;
	store_once(&loans->own->in_hand, child->link);
	store_once(&child->shared->root, parent->root);
	store_once(&child->shared->sibling, child->next ? child->next->link : 0);
	ref_set_state(child, ref_state(child->link, REF_ENDED, 0, 0));
	/* Pairs with ref_read(). */
	store_release(&parent->shared->child, child->link);
	return child;
}

static ALWAYS_INLINE void account_count(struct loans *loans, uint64_t bytes, int buffers)
{
	loans->out_bytes += bytes;
	loans->out_buffers += (uint32_t)buffers;
	if (loans->own) {
		store_once(&loans->own->out_bytes, loans->out_bytes);
		store_once(&loans->own->out_buffers, loans->out_buffers);
	}
}

/* The caller has given up @buffer, which it had borrowed. */
static ALWAYS_INLINE void account_retire(struct loans *loans, struct ref *buffer)
{
	ref_set_state(buffer, ref_state(buffer->link, REF_ENDED, 0, 0));
	list_add_tail(&buffer->node, &loans->out);
	if (unlikely(!loans->trim_due))
		trim_soon(loans);
}

/* Free @buffer, but for its place, if it was one frame and that has been released. Whether it was. */
static ALWAYS_INLINE bool account_free_plain(struct loans *loans, struct ref *buffer)
{
	struct ref *child = buffer->children;

	/* As in child_in_use() and in_use(). */
	if (!child || child->next || !child->shared ||
	    (load_ordered(&child->shared->state) & REF_STATUS) != REF_ENDED ||
	    load_once(&buffer->shared->relays))
		return false;
	account_count(loans, -buffer->bytes, -1);
	if (unlikely(loans->rover == &buffer->node))
		loans->rover = buffer->node.next;
	/* No relay walks this tree, so the child may go first, and each keeps its line for the next use. */
	ref_free(loans, child);
	ref_free(loans, buffer);
	return true;
}

#endif
