/* SPDX-License-Identifier: MIT */
/* Who holds a rank, and how its earlier generations ended. Generations have 30 bits and wrap. */
#ifndef REGION_HOLDER_H
#define REGION_HOLDER_H

#include <linux/shmbell.h>

#include "base/macros.h"

#define GENERATION_MASK (UINT32_MAX >> SHMBELL_HOLDER_SHIFT)

/* A private copy of a rank's entry on the status page. */
struct holder {
	uint32_t word, died, history;
};

static inline uint32_t holder_word(uint32_t generation, uint32_t state)
{
	return generation << SHMBELL_HOLDER_SHIFT | state;
}

static inline uint32_t word_generation(uint32_t word)
{
	return word >> SHMBELL_HOLDER_SHIFT;
}

static inline uint32_t word_state(uint32_t word)
{
	return word & SHMBELL_HOLDER_STATE_MASK;
}

static inline bool word_held(uint32_t word)
{
	return word_state(word) == SHMBELL_HOLDER_HELD;
}

static inline bool word_ended(uint32_t word)
{
	return word_state(word) >= SHMBELL_HOLDER_LEFT;
}

static inline uint32_t generation_add(uint32_t generation, int count)
{
	return (generation + (uint32_t)count) & GENERATION_MASK;
}

static inline bool generation_after(uint32_t a, uint32_t b)
{
	return after(a << SHMBELL_HOLDER_SHIFT, b << SHMBELL_HOLDER_SHIFT);
}

/* The first generation that has not ended: the present holder, or else the next one. */
static inline uint32_t word_living(uint32_t word)
{
	return generation_add(word_generation(word), !word_held(word));
}

/* The holder word of the latest generation that died, or 0. */
static inline uint32_t holder_last_death(const struct holder *holder)
{
	return word_state(holder->word) == SHMBELL_HOLDER_DIED ? holder->word : holder->died;
}

/* The holder that follows @old, which has ended or is all zero. */
static inline struct holder holder_next(const struct holder *old)
{
	uint32_t generation = word_generation(old->word), bit = 1U << (generation % 32);

	return (struct holder){
		.word = holder_word(generation_add(generation, 1), SHMBELL_HOLDER_HELD),
		.died = holder_last_death(old),
		.history = word_state(old->word) == SHMBELL_HOLDER_DIED ? old->history | bit :
									  old->history & ~bit,
	};
}

/* The state of @generation. Ends too old for the history merge: a death, if a later one was. */
static inline uint32_t holder_state(const struct holder *holder, uint32_t generation)
{
	uint32_t age = (word_generation(holder->word) - generation) & GENERATION_MASK;
	bool died;

	if (!age)
		return word_state(holder->word);
	if (age < 32)
		died = (holder->history >> (generation % 32)) & 1;
	else
		died = holder->died && !generation_after(generation, word_generation(holder->died));
	return died ? SHMBELL_HOLDER_DIED : SHMBELL_HOLDER_LEFT;
}

/* @holder as it was when the earlier @generation had ended, as far as it remembers. */
static inline struct holder holder_before(const struct holder *holder, uint32_t generation)
{
	return (struct holder){
		.word = holder_word(generation, holder_state(holder, generation)),
		.died = generation_after(word_generation(holder->died), generation) ? 0 :
										      holder->died,
		.history = holder->history,
	};
}

#endif
