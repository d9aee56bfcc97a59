// SPDX-License-Identifier: MIT
#include "msg/ends.h"

#include <stdlib.h>

bool ends_init(struct ends *ends, int ranks)
{
	list_init(&ends->deaths);
	ends->rank = calloc((size_t)ranks, sizeof(*ends->rank));
	ends->ranks = ends->rank ? ranks : 0;
	for (int i = 0; i < ends->ranks; i++) {
		list_init(&ends->rank[i].ends);
		list_init(&ends->rank[i].overtaken);
	}
	return ends->rank;
}

void end_free(struct end *end)
{
	list_del(&end->from);
	list_del(&end->death);
	free(end);
}

void ends_destroy(struct ends *ends)
{
	struct end *end, *next;

	list_for_each_entry_safe(end, next, &ends->deaths, death)
		end_free(end);
	for (int i = 0; i < ends->ranks; i++)
		list_for_each_entry_safe(end, next, &ends->rank[i].ends, from)
			end_free(end);
	free(ends->rank);
}

void ends_begin(struct ends *ends, int rank, uint32_t word)
{
	struct rank_ends *r = &ends->rank[rank];

	r->open = word_living(word);
	r->floor = r->open;
	r->uncalled = r->open;
}

/* Take the ends that a send has overtaken out of the way of receives that name @rank. */
static void set_aside(struct ends *ends, int rank)
{
	struct rank_ends *r = &ends->rank[rank];
	struct end *end, *next;

	list_for_each_entry_safe(end, next, &r->ends, from) {
		struct end *earlier = list_first(&r->overtaken, struct end, from);

		if (!ends_overtaken(ends, peer_make(rank, end->last)))
			break;
		if (!end->died) {
			end_free(end);
			continue;
		}
		/* A caller that only names ranks would else keep one for each restart. */
		if (earlier)
			end_free(earlier);
		list_move_tail(&end->from, &r->overtaken);
	}
}

void ends_address(struct ends *ends, shmbell_peer to)
{
	struct rank_ends *r = &ends->rank[peer_rank(to)];

	r->addressed = to;
	r->untold = to;
	set_aside(ends, peer_rank(to));
}

void ends_tell(struct ends *ends, shmbell_peer peer)
{
	struct rank_ends *r = &ends->rank[peer_rank(peer)];

	if (!peer_after(r->untold, peer))
		r->untold = 0;
}

bool ends_close(struct ends *ends, int rank, uint32_t last, uint32_t death, uint64_t order)
{
	struct rank_ends *r = &ends->rank[rank];
	struct end *end = r->spoke ? NULL : list_last(&r->ends, struct end, from);
	bool died = death && !generation_after(r->floor, word_generation(death)) &&
		    !generation_after(word_generation(death), last);

	if (!generation_after(r->floor, last)) {
		if (!end) {
			end = calloc(1, sizeof(*end));
			if (!end)
				return false;
			list_add_tail(&end->from, &r->ends);
			list_init(&end->death);
		}
		if (!end->died) {
			end->order = order;
			end->died = died;
			if (died)
				list_add_tail(&end->death, &ends->deaths);
		}
		if (died || !end->died)
			end->peer = peer_make(rank, died ? word_generation(death) : last);
		end->last = last;
		r->floor = generation_add(last, 1);
	}
	r->open = generation_add(last, 1);
	r->spoke = false;
	rankset_add(&ends->uncalled, rank);
	set_aside(ends, rank);
	if (!ends_overtaken(ends, peer_make(rank, last)))
		r->addressed = 0;
	return true;
}

void ends_forget(struct ends *ends, int rank, uint32_t floor)
{
	struct rank_ends *r = &ends->rank[rank];
	struct end *end, *next;

	if (generation_after(floor, r->floor))
		r->floor = floor;
	ends_tell(ends, peer_make(rank, generation_add(floor, -1)));
	end = list_first(&r->overtaken, struct end, from);
	if (end && generation_after(floor, peer_generation(end->peer)))
		end_free(end);
	list_for_each_entry_safe(end, next, &r->ends, from) {
		if (generation_after(floor, end->last)) {
			end_free(end);
		} else if (generation_after(floor, peer_generation(end->peer))) {
			/* Only a leave remains of it. */
			list_del(&end->death);
			end->died = false;
			end->peer = peer_make(rank, end->last);
		}
	}
}

void ends_pass_over(struct ends *ends, int rank, uint64_t order)
{
	struct end *end, *next;

	list_for_each_entry_safe(end, next, &ends->rank[rank].ends, from) {
		if (end->order > order)
			break;
		if (!end->died) {
			ends_tell(ends, peer_make(rank, end->last));
			end_free(end);
		}
	}
}

struct end *ends_find(struct ends *ends, shmbell_peer from)
{
	struct end *end;

	if (from == SHMBELL_ANY_RANK)
		return list_first(&ends->deaths, struct end, death);
	list_for_each_entry(end, &ends->rank[peer_rank(from)].ends, from)
		if (peer_covers(from, end->peer))
			return end;
	return NULL;
}
