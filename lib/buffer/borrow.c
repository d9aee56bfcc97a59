// SPDX-License-Identifier: MIT
/* Borrowing a buffer: from warm memory if there is any, else from new memory, else after a wait. */
#include "buffer/short.h"

#include "base/error.h"
#include "buffer/outlet.h"

/* Where a buffer of @bytes goes: at one of @shifts places in its extent, in turn. */
struct fit {
	uint64_t bytes, extent_bytes, align;
	uint32_t shifts;
	bool unlimited;
};

struct borrow_waiter {
	struct waiter waiter;
	const struct fit *fit;
	struct extent *extent;
};

/*
 * A large buffer mostly gets the memory of the one before. Its address differs all the same, so that a
 * second release of that one does not hit it. Small ones go elsewhere for that.
 */
static ALWAYS_INLINE struct fit fit_for(const struct loans *loans, uint64_t bytes)
{
	struct fit fit = { bytes, 0, bytes < LOAN_PAGE ? LINE : LOAN_PAGE, 1, false };

	if (bytes >= LARGE_BUFFER && loans->pools)
		fit.shifts = bytes >= MIB ? 17 : bytes >= 256 * KIB ? 7 : 3;
	fit.extent_bytes = (((bytes ?: 1) + fit.align - 1) & -fit.align) +
			   (uint64_t)(fit.shifts - 1) * LOAN_PAGE;
	return fit;
}

static ALWAYS_INLINE bool within_limit(const struct loans *loans, const struct fit *fit)
{
	return (loans->out_bytes + fit->bytes <= loans->limit || fit->unlimited) &&
	       (loans->pools || !rankset_empty(&loans->numbers));
}

static NOINLINE struct extent *place_elsewhere(struct loans *loans, const struct fit *fit,
					       struct extent *shunned)
{
	struct extent *extent = NULL;

	if (arena_prepare(&loans->arena))
		extent = arena_alloc(&loans->arena, fit->extent_bytes, fit->align);
	arena_free(&loans->arena, shunned);
	return extent;
}

static ALWAYS_INLINE struct extent *place(struct loans *loans, const struct fit *fit)
{
	struct extent *extent = arena_alloc(&loans->arena, fit->extent_bytes, fit->align);

	if (extent && unlikely(extent->bank->view->offset + extent->start == loans->last_offset) &&
	    fit->shifts == 1 && loans->pools)
		return place_elsewhere(loans, fit, extent);
	return extent;
}

/* A place that has memory, or NULL. Leaves the arena prepared. */
static struct extent *find_backed(struct loans *loans, const struct fit *fit)
{
	struct extent *extent = NULL;

	if (within_limit(loans, fit))
		extent = place(loans, fit);
	if (extent && !pool_is_warm(extent) && (pool_lacks(extent) || pool_warm(loans, extent))) {
		arena_free(&loans->arena, extent);
		return NULL;
	}
	return extent;
}

static int find_fresh(struct loans *loans, const struct fit *fit, struct extent **extent)
{
	int ret = 0;

	*extent = place(loans, fit);
	if (!*extent) {
		ret = pool_grow(loans, fit->extent_bytes);
		if (!ret && arena_prepare(&loans->arena))
			*extent = place(loans, fit);
		if (!*extent)
			return ret ?: fail(ENOMEM, "out of memory");
	}
	ret = pool_warm(loans, *extent);
	if (ret)
		arena_free(&loans->arena, *extent);
	return ret;
}

/* Memory is refused. Give back what lies in gaps, and what can be taken back, and try once more. */
static int find_after_refusal(struct loans *loans, const struct fit *fit, struct extent **extent)
{
	uint64_t reserved = loans->reserved_bytes, out;

	account_reclaim(loans, RECLAIM_ALL);
	out = loans->out_bytes;
	while (out >= fit->bytes && out - loans->out_bytes < fit->bytes &&
	       account_drop_oldest(loans))
		;
	*extent = find_backed(loans, fit);
	if (*extent)
		return 0;
	pool_trim(loans, 0, false);
	return reserved == loans->reserved_bytes ? -ENOMEM : find_fresh(loans, fit, extent);
}

/* -EINPROGRESS: too much is out. */
static int find_room(struct loans *loans, const struct fit *fit, struct extent **extent)
{
	int ret = refs_prepare(loans, 1) ?: holds_prepare(loans);

	if (ret || !arena_prepare(&loans->arena))
		return ret ?: fail(ENOMEM, "out of memory");
	/* New memory costs in proportion to its size, and so may the search that avoids it. */
	account_reclaim(loans, 64 + fit->bytes / KIB);
	*extent = find_backed(loans, fit);
	if (!*extent && (!loans->pools || !within_limit(loans, fit))) {
		ret = subscribers_update(loans) ?: refs_prepare(loans, 1);
		if (ret)
			return ret;
		account_reclaim(loans, RECLAIM_ALL);
		while (!(*extent = find_backed(loans, fit)) &&
		       (!loans->pools || !within_limit(loans, fit)))
			if (!account_drop_oldest(loans))
				return -EINPROGRESS;
	}
	if (*extent)
		return 0;
	ret = find_fresh(loans, fit, extent);
	return ret == -ENOMEM ? find_after_refusal(loans, fit, extent) : ret;
}

static int check_borrow(struct endpoint *ep, struct waiter *waiter)
{
	struct borrow_waiter *wait = container_of(waiter, struct borrow_waiter, waiter);
	int ret;

	do
		ret = find_room(ep->loans, wait->fit, &wait->extent);
	while (ret == -EINPROGRESS && account_ask(ep->loans));
	if (ret == -EINPROGRESS)
		activity_about(&waiter->subject, ACTIVITY_BORROW, account_keeper(ep->loans), 0);
	return ret;
}

static NOINLINE int await_room(struct loans *loans, const struct fit *fit, struct extent **extent,
			       int64_t timeout_ns)
{
	struct borrow_waiter wait = { { .check = check_borrow, .due = true }, fit, NULL };
	struct endpoint *ep = loans->ep;
	int ret, keeper;

	shm_refresh(loans->shm);
	ret = find_room(loans, fit, &wait.extent);
	if (ret == -EINPROGRESS)
		ret = endpoint_wait(ep, &wait.waiter, timeout_ns);
	*extent = wait.extent;
	keeper = wait.waiter.subject.peer;
	if (wait_ended(ret))
		endpoint_wait_failed(ep, "borrow", ret, timeout_ns,
				     keeper >= 0	     ? endpoint_label(ep, keeper) :
				     list_empty(&loans->out) ? "this rank's own borrowed buffers" :
							       "the release of its frames");
	else if (ret)
		error_prefix("borrow on %s: ", ep->address);
	return ret;
}

static ALWAYS_INLINE struct holding *lend(struct loans *loans, const struct fit *fit,
					  struct extent *extent)
{
	struct ref *buffer = ref_make(loans, REF_BUFFER, 0);
	struct view *view = extent->bank->view;
	struct holding *hold;

	buffer->extent = extent;
	buffer->bytes = fit->bytes;
	buffer->shifts = (uint8_t)fit->shifts;
	buffer->trims = loans->trims;
	buffer->offset = view->offset + extent->start;
	if (fit->shifts > 1)
		buffer->offset = shifted(loans, fit->shifts, buffer->offset);
	loans->last_offset = buffer->offset;
	account_count(loans, fit->bytes, 1);
	if (likely(buffer->shared)) {
		store_once(&buffer->shared->offset, buffer->offset);
		store_once(&buffer->shared->bytes, buffer->bytes);
		ref_set_state(buffer, state_held_by_us(loans, buffer->link));
	} else {
		buffer->number = (uint16_t)rankset_pop_from(&loans->numbers, 0);
	}
	hold = hold_add(loans, view, buffer->offset, fit->bytes);
	hold->buffer = buffer;
	hold->writable = true;
	hold->renewed = 0;
	return hold;
}

int loan_borrow(struct loans *loans, size_t bytes, void **data, int64_t timeout_ns)
{
	struct extent *extent = NULL;
	struct fit fit;

	if (unlikely(bytes > loans->limit))
		return fail(EMSGSIZE, "borrow on %s: %s are more than %s, %s", loans->ep->address,
			    text_bytes(bytes).s,
			    loans->pools && !loans->kept_bytes ? "a pool takes without loan_bytes" :
								 "loan_bytes",
			    text_bytes(loans->limit).s);
	if (unlikely(!loans->publishes))
		loans_begin_publishing(loans);
	count_borrow(loans);
	fit = fit_for(loans, bytes);
	/* Reclaiming reads lines that takers have written, so small buffers do it in batches. */
	loans->unreclaimed += max_u64(bytes, LARGE_BUFFER / BATCH_BUFFERS);
	if (loans->unreclaimed >= LARGE_BUFFER) {
		loans->unreclaimed = 0;
		account_reclaim(loans, bytes < LARGE_BUFFER ? BATCH_BUFFERS : 2);
	}
	if (likely(loans->free_count && loans->free_holds && arena_prepare(&loans->arena)))
		extent = find_backed(loans, &fit);
	if (unlikely(!extent)) {
		int ret = await_room(loans, &fit, &extent, timeout_ns);

		if (ret)
			return ret;
	}
	*data = lend(loans, &fit, extent)->data;
	return 0;
}

struct holding *borrow_for_landing(struct loans *loans, size_t bytes)
{
	struct fit fit = fit_for(loans, bytes);
	struct extent *extent = NULL;
	struct holding *hold;

	fit.unlimited = true;
	if (find_room(loans, &fit, &extent))
		return NULL;
	hold = lend(loans, &fit, extent);
	hold->busy = true;
	/* Its line keeps the true size, for whoever sweeps after us. */
	hold->buffer->bytes = 0;
	account_count(loans, -(uint64_t)bytes, 0);
	return hold;
}
