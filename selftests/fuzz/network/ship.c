// SPDX-License-Identifier: MIT
/* What other ranks say about frames between machines. Its counts are mostly those that the rank expects. */
#include "network.h"

#include "buffer/ship/party.h"

#define FRAME_CHOICES 8 /* of 16; the others are collectives' notes */

_Static_assert(sizeof(struct handover) <= NOTE_DATA_BYTES, "a note has room for each kind");

static shmbell_peer holder_of(const struct endpoint *ep, uint32_t number)
{
	int rank = (int)(number % (uint32_t)ep->ranks);

	return peer_make(rank, word_living(endpoint_holder(ep, rank)));
}

/* The next frame of @party for @taker. */
static struct stop next_stop(const struct shipping *ship, const struct party *party,
			     shmbell_peer taker, uint32_t choice)
{
	return (struct stop){ .taker = taker,
			      .number = party->latest + 1 + (choice % 8 == 7),
			      .owed_before = party->landed + (choice % 8 == 6),
			      .subscription = ship->word,
			      .flags = (choice & 8 ? STOP_OWED : 0) |
				       (choice & 16 ? FRAME_FOR_ALL : 0) };
}

/* Gives the length of the data. */
static size_t build(struct input *input, const struct shipping *ship, const struct party *party,
		    struct ship_header *header, void *data)
{
	const struct endpoint *ep = ship->ep;
	uint32_t choice = take_below(input, 256);
	shmbell_peer self = holder_of(ep, (uint32_t)ep->rank), other = holder_of(ep, choice / 64);
	struct stop stop = next_stop(ship, party, choice & 32 ? other : self, choice);

	header->publishes = choice % 2;
	header->word = party->word + SUBSCRIPTION_SERIAL * (choice / 2 % 2);
	header->word = (header->word & -SUBSCRIPTION_SERIAL) | choice / 4 % 4 |
		       (choice & 16 ? SUBSCRIPTION_DROPS : 0);
	header->serial = ship->enrolment;
	switch (header->type) {
	case SHIP_LIST:
		*(struct listed *)data = (struct listed){ other, header->word, header->publishes };
		return other == self ? 0 : sizeof(struct listed);
	case SHIP_STATE:
		header->heard = ship->word;
		header->arrived = party->sent;
		header->landed = party->next.owed_before;
		header->passed = choice & 32 ? party->their_passed : header->landed;
		header->credit = choice & 64 ? party->credited : party->spent;
		return 0;
	case SHIP_BEGIN:
		header->stops = 1;
		header->bytes = take_length(input, 0);
		*(struct stop *)data = stop;
		return sizeof(stop) + (header->bytes > 8 * KIB ? 0 : header->bytes);
	case SHIP_PIECE:
		return take_length(input, 40000);
	case SHIP_HANDOVER:
		*(struct handover *)data = (struct handover){
			.publisher = other,
			.stop = stop,
			.bytes = 8,
			.share.link = choice & 4 ? ref_link(1, (int)choice % MOST_RANKS, 0) : 0,
		};
		return sizeof(struct handover);
	default:
		return 0;
	}
}

void take_any_note(struct input *input, const struct endpoint *ep, int rank, struct note *note)
{
	static const struct party unknown;
	const struct loans *loans = ep->loans;
	uint32_t choice = take_below(input, 16);
	struct ship_header header = { .type = choice % (SHIP_HANDOVER + 2) };

	*note = (struct note){ .context = choice == 15 };
	if (!loans || choice >= FRAME_CHOICES) {
		note->bytes = take_note(input, note->header);
		return;
	}
	note->context = CONTEXT_FRAMES;
	note->bytes = build(input, loans->ship, loans->ship->parties[rank] ?: &unknown, &header,
			    note->data);
	take_damage(input, &header, sizeof(header));
	take_damage(input, note->data, sizeof(note->data));
	memcpy(note->header, &header, sizeof(header));
}

uint8_t note_sent(uint8_t context, const void *header, size_t bytes)
{
	if (context == CONTEXT_FRAMES)
		return *(const uint8_t *)header == SHIP_ENROL ? SHIP_LIST : SHIP_STATE;
	note_remember(header, bytes);
	return FRAME_CHOICES;
}
