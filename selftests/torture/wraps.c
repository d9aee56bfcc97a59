// SPDX-License-Identifier: MIT
/* An offer that waits while the 32-bit counters of its queue go round once. */
#include "group/group.h"
#include "transport/shm/shm.h"

#undef ARRAY_SIZE
#undef KIB
#undef MIB
#undef SECOND
#include "../lib/requests.h"

#define QUIET .flags = SHMBELL_ONE_THREAD, SMALL_STORE

CASE(cancelling_it_a_lap_of_positions_later_changes_no_other_message, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2, QUIET), *b = JOIN(1, 2, QUIET);
	const struct outbound *out = &to_shm(a->ep->transport)->links[1].out;
	struct transfer offer = start_send(a, 1, 1, OVERSIZE);
	uint32_t position = out->tail - 1, most = to_shm(a->ep->transport)->layout.record_bytes;
	char *filler = memset(allocate(most), 0, most);

	while (out->tail != position) {
		size_t bytes = position - out->tail >= record_slots(most) ? most : 0;

		OK(shmbell_send(a, 1, 2, filler, bytes, 0));
		OK(shmbell_recv(b, 0, 2, filler, bytes, NULL, 0));
	}
	OK(put(a, 1, 3, RECORD_DATA_BYTES));
	abandon(&offer);
	OK(take(b, 0, 3, RECORD_DATA_BYTES));
	free(filler);
}

/* A real lap of ids would take an hour. */
CASE(an_offer_a_lap_of_ids_later_is_not_taken_for_it, MESSAGES)
{
	struct shmbell_group *a = JOIN(0, 2, QUIET), *b = JOIN(1, 2, QUIET);
	struct transfer out[4], in;

	for (int i = 0; i < 4; i++) {
		if (i == 2)
			a->ep->peers[1].last_rts -= 2;
		out[i] = start_send(a, 1, i, OVERSIZE);
	}
	for (int i = 3; i >= 0; i--) {
		in = post(b, 0, i, OVERSIZE);
		RECEIVES(&in, a, 0, i, OVERSIZE);
		OK(collect(&out[i], b));
	}
}
