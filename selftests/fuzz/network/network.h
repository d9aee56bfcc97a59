/* SPDX-License-Identifier: MIT */
/* What comes to a rank of ucx: or hccl:, from stand-ins for their libraries and connections. */
#ifndef FUZZ_NETWORK_H
#define FUZZ_NETWORK_H

#include "support/calls.h"
#include "support/serial.h"
#include "transport/packet.h"

#define MOST_RANKS 4
#define MOST_STEPS 96
#define NOTE_DATA_BYTES 128

struct endpoint;

/* The input of the present run, for the stand-ins. */
extern struct input *script;
extern struct member member;

void fuzz_ucx_hub(struct input *input);
void fuzz_ucx_member(struct input *input);
void fuzz_hccl(struct input *input);
void fuzz_rank_table(struct input *input);

struct shmbell_config take_config(struct input *input);

/*
 * Packets wait as recipes, and are built from those when the library asks for one. Then they can
 * have the number that it expects, and answer what it has sent.
 */
void recipes_add(struct input *input, int rank);
bool recipes_next(int rank, struct input *recipe);

/* A length of data, most likely the @missing bytes of a message. */
size_t take_length(struct input *input, uint64_t missing);

/* A collective's note like the latest that the rank has sent. Gives the length of its data. */
void note_remember(const void *header, size_t bytes);
size_t take_note(struct input *input, void *header);

/* What a PACKET_COLLECTIVE has. Any further data is zero. */
struct note {
	char header[COLLECTIVE_HEADER_BYTES];
	char data[NOTE_DATA_BYTES];
	size_t bytes;
	uint8_t context;
};

/*
 * ship.c: as the two above, for ucx:, where a note may also be about frames. The first gives the input
 * from which the second makes the usual answer.
 */
uint8_t note_sent(uint8_t context, const void *header, size_t bytes);
void take_any_note(struct input *input, const struct endpoint *ep, int rank, struct note *note);

/* machine.c: the stand-in for the region of a ucx: rank's machine. @rank is held there. */
void machine_deliver(struct input *input, struct endpoint *ep, int rank);
void machine_misbehave(struct input *input);

/* ucp.c: the stand-in for UCX. */
void ucp_reset(struct input *input);
void ucp_misbehave(struct input *input);

#endif
