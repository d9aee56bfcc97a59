// SPDX-License-Identifier: MIT
/*
 * A team's members all play the moves that follow from its name, and leave it after the last. After
 * a failure they shrink it, and play the new team from its start. Some moves split it twice, and
 * play the one team while the other and their parent have requests under way.
 */
#include "player.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include <shmbell/team.h>

#include "../../lib/support/case.h"
#include "../../lib/support/check.h"
#include "../../lib/support/traffic.h"
#include "drill.h"
#include "inside.h"

#define MOVES 5
#define DEEPEST 2
#define QUEUED 2
#define LONGEST_LETTER (100 * KIB)
#define MOST_WORDS (20 * KIB) /* more than a team's stage holds */
#define GAVE_UP 1

struct squad {
	struct shmbell_group *g;
	uint64_t name;
	int depth; /* splits that led to it */
	int rank, ranks;
	int member[TEAM_RANKS]; /* in the joined group */
	int queued;
	struct drill drill[QUEUED + 1];
	struct shmbell_request *sending, *receiving;
	char *outbox, *inbox;
};

static int self;
static uint64_t chance;
static bool shaken;
static fate_fn *fate;

static void play(struct squad *s);

static uint64_t derive(uint64_t name, uint64_t detail)
{
	name = random_next(&name) + detail;
	return random_next(&name);
}

static bool one_in(uint32_t count)
{
	return !random_below(&chance, count);
}

/* Between the tries of a call. In the middle of one, a rank may give up a team that came of a split. */
static bool goes_on(const struct squad *s, enum place place, int result, int64_t deadline)
{
	if (result != -EAGAIN && result != -ETIMEDOUT)
		return false;
	if (board->failed)
		_Exit(1);
	if (now() > deadline)
		FAIL("rank %d hangs in team %" PRIx64 ": %s", self, s->name, shmbell_last_error());
	return !s->depth || !one_in(place == IN_SHRINK ? 40 : 400);
}

/* With 1 ns, a shrink returns when it has sent only some of its votes. */
static int64_t first_timeout(void)
{
	static const int64_t timeouts[] = { 0, 1, 1, 10 * US };

	return timeouts[random_below(&chance, 4)];
}

/* Repeat @call, whose `timeout` grows from nothing or a little. Gives its result, or GAVE_UP. */
#define PERSIST(s, place_, call)                                                     \
	({                                                                           \
		int64_t deadline_ = now() + PATIENCE, timeout = first_timeout();     \
		int result_;                                                         \
                                                                                     \
		diary->of[self].place = (place_);                                    \
		do {                                                                 \
			fate(self, place_, shaken, &chance);                         \
			result_ = (call);                                            \
			timeout = timeout < SECOND / 8 ? 16 * timeout + US : SECOND; \
		} while (goes_on(s, place_, result_, deadline_));                    \
		diary->of[self].place = IN_WORK;                                     \
		result_ == -EAGAIN || result_ == -ETIMEDOUT ? GAVE_UP : result_;     \
	})

static struct squad *squad_new(struct shmbell_group *g, uint64_t name, const struct squad *parent)
{
	struct squad *s = calloc(1, sizeof(*s));

	CHECK(s);
	*s = (struct squad){
		.g = g, .name = name, .rank = shmbell_rank(g), .ranks = shmbell_ranks(g)
	};
	for (int rank = 0; rank < s->ranks; rank++) {
		int there = parent ? shmbell_translate(g, rank, parent->g) : rank;

		CHECK_GE(there, 0);
		s->member[rank] = parent ? parent->member[there] : rank;
	}
	CHECK_EQ(s->member[s->rank], self);
	s->depth = parent ? parent->depth : 0;
	return s;
}

static void squad_leave(struct squad *s, enum deed deed)
{
	if (!s)
		return;
	diary_write(self, s->name, deed, 0);
	team_totals->desertions += deed == DESERTED;
	shmbell_leave(s->g);
	for (int i = 0; i <= QUEUED; i++)
		drill_free(&s->drill[i]);
	free(s->outbox);
	free(s->inbox);
	free(s);
}

static bool has_done(int rank, uint64_t name, enum deed deed)
{
	return diary_read(rank, name, deed) >= 0;
}

static bool has_victim(const struct squad *s)
{
	for (int rank = 0; rank < s->ranks; rank++)
		if (diary->of[s->member[rank]].doomed ||
		    has_done(s->member[rank], s->name, DESERTED))
			return true;
	return false;
}

/* A member whose split has failed writes that down only afterwards. */
static void check_failure(const struct squad *s, int result)
{
	int64_t deadline = now() + PATIENCE;

	while ((result != -ECONNRESET && result != -EPIPE) || !has_victim(s)) {
		if ((result != -ECONNRESET && result != -EPIPE) || now() > deadline)
			FAIL("team %" PRIx64 " gave rank %d the error %d for no reason: %s",
			     s->name, self, result, shmbell_last_error());
		nap(MS);
	}
	shaken = true;
}

static int await_request(struct squad *s, struct shmbell_request **request,
			 struct shmbell_status *status)
{
	return PERSIST(s, IN_WORK, shmbell_request_wait(s->g, request, status, timeout));
}

static void choose_drill(struct drill *drill, const struct squad *s, uint64_t seed)
{
	int kind = (int)random_below(&seed, DRILL_KINDS);
	size_t words = 1 + random_below(&seed, random_below(&seed, 16) ? 32 : MOST_WORDS);

	drill_prepare(drill, s->g, kind, words, seed);
}

static void check_drill(const struct drill *drill)
{
	if (!drill_is_right(drill))
		FAIL("a collective of kind %d, %zu words and %d ranks is wrong", drill->kind,
		     drill->words, drill->ranks);
	team_totals->collectives++;
}

static void queue_drill(struct squad *s, uint64_t seed)
{
	struct drill *drill = &s->drill[s->queued++];

	choose_drill(drill, s, seed);
	OK(drill_call(drill, true, 0));
}

static int finish_drills(struct squad *s)
{
	for (int i = 0; i < s->queued; i++) {
		int result = await_request(s, &s->drill[i].request, NULL);

		if (result)
			return result;
		check_drill(&s->drill[i]);
	}
	s->queued = 0;
	return 0;
}

/* Each rank chooses for itself whether the last one blocks. */
static int run_drills(struct squad *s, uint64_t seed)
{
	struct drill *last = &s->drill[QUEUED];
	int result;

	if (seed % 2)
		queue_drill(s, derive(seed, 1));
	if (one_in(2)) {
		queue_drill(s, seed);
		return finish_drills(s);
	}
	choose_drill(last, s, seed);
	result = PERSIST(s, IN_WORK, drill_call(last, false, timeout));
	if (result)
		return result;
	check_drill(last);
	return finish_drills(s);
}

static char letter_byte(uint64_t seed, int from, size_t index)
{
	return (char)((seed + index) * (2 * (uint64_t)from + 0x9e3779b97f4a7c15) >> 56);
}

/* All teams use one tag. The collective shows that both neighbours have started their requests. */
static int pass_letters(struct squad *s, uint64_t seed)
{
	size_t bytes = 1 + (seed >> 8) % (seed % 8 ? 100 : LONGEST_LETTER);
	int from = (s->rank + s->ranks - 1) % s->ranks, result;
	struct shmbell_status status;

	s->outbox = s->outbox ?: malloc(LONGEST_LETTER);
	s->inbox = s->inbox ?: malloc(LONGEST_LETTER);
	CHECK(s->outbox && s->inbox);
	for (size_t i = 0; i < bytes; i++)
		s->outbox[i] = letter_byte(seed, s->rank, i);
	OK(shmbell_irecv(s->g, from, 0, SHMBELL_WHOLE_TAG, s->inbox, bytes, &s->receiving));
	OK(shmbell_isend(s->g, (s->rank + 1) % s->ranks, 0, s->outbox, bytes, &s->sending));
	result = run_drills(s, derive(seed, 2));
	result = result ?: await_request(s, &s->sending, NULL);
	result = result ?: await_request(s, &s->receiving, &status);
	if (result)
		return result;
	CHECK_EQ(status.rank, from);
	CHECK_EQ(status.bytes, bytes);
	for (size_t i = 0; i < bytes; i++)
		CHECK(s->inbox[i] == letter_byte(seed, from, i));
	team_totals->messages++;
	return 0;
}

static int color_of(uint64_t seed, int rank)
{
	uint64_t choice = derive(seed, (uint64_t)rank) % 9;

	return choice ? (int)(choice % 2) : SHMBELL_NO_TEAM;
}

static int key_of(uint64_t seed, int rank)
{
	return (int)(derive(~seed, (uint64_t)rank) % 3) - 1;
}

static int split(struct squad *s, uint64_t seed, struct squad **made)
{
	int color = color_of(seed, s->rank), count = 0, result;
	uint64_t name = derive(seed, TEAM_RANKS + color);
	struct shmbell_group *g;

	result = PERSIST(s, IN_SPLIT,
			 shmbell_split(s->g, color, key_of(seed, s->rank), &g, timeout));
	CHECK_EQ(!g, result || color == SHMBELL_NO_TEAM);
	if (!g) {
		diary_write(self, name, DESERTED, 0);
		return result;
	}
	*made = squad_new(g, name, s);
	(*made)->depth++;
	for (int key = -1; key <= 1; key++)
		for (int rank = 0; rank < s->ranks; rank++)
			if (color_of(seed, rank) == color && key_of(seed, rank) == key)
				CHECK_EQ((*made)->member[count++], s->member[rank]);
	CHECK_EQ((*made)->ranks, count);
	team_totals->splits++;
	return 0;
}

/* NOLINTBEGIN(misc-no-recursion) */
static int play_parts(struct squad *s, uint64_t seed)
{
	struct squad *row = NULL, *column = NULL;
	int result = split(s, derive(seed, 3), &row) ?: split(s, derive(seed, 4), &column);

	if (result) {
		squad_leave(row, DESERTED);
		return result;
	}
	queue_drill(s, seed);
	if (column)
		queue_drill(column, column->name);
	play(row);
	play(column);
	return finish_drills(s);
}

static uint32_t members_of(const struct squad *s)
{
	uint32_t members = 0;

	for (int rank = 0; rank < s->ranks; rank++)
		members |= 1U << s->member[rank];
	return members;
}

static void check_survivors(const struct squad *s, const struct squad *made)
{
	int members = (int)members_of(made), count = 0;

	diary_write(self, made->name, RETURNED, members);
	for (int i = 0; i < s->ranks; i++) {
		int rank = s->member[i], theirs = diary_read(rank, made->name, RETURNED);

		if (theirs >= 0 && theirs != members)
			FAIL("a shrink gave rank %d the members %#x, and rank %d %#x", self,
			     members, rank, theirs);
		if (members & 1 << rank) {
			CHECK_EQ(made->member[count++], rank);
			CHECK(has_done(rank, made->name, ENTERED));
		} else if (!diary->of[rank].doomed && !has_done(rank, s->name, FINISHED) &&
			   !has_done(rank, s->name, DESERTED)) {
			FAIL("a shrink left out rank %d, which lives", rank);
		}
	}
	team_totals->shrinks++;
}

/* NULL if we gave up. */
static struct squad *shrink_once(struct squad *s, uint64_t name)
{
	struct shmbell_group *g;
	struct squad *made;
	int result;

	diary_write(self, name, ENTERED, 0);
	result = PERSIST(s, IN_SHRINK, shmbell_shrink(s->g, &g, timeout));
	if (result == GAVE_UP) {
		diary_write(self, name, DESERTED, 0);
		return NULL;
	}
	OK(result);
	made = squad_new(g, name, s);
	check_survivors(s, made);
	return made;
}

/* Some teams are shrunk twice, where the first's votes must not count in the second. */
static struct squad *shrink(struct squad *s)
{
	struct squad *made = shrink_once(s, derive(s->name, MOVES));

	if (!made || s->name % 4)
		return made;
	squad_leave(made, FINISHED);
	return shrink_once(s, derive(s->name, MOVES + 1));
}

/* The joined group has no messages, so that none can be left in its store. */
static int make_moves(struct squad *s, bool letters)
{
	int result = finish_drills(s);

	for (int move = 0; !result && move < MOVES; move++) {
		uint64_t seed = derive(s->name, move);

		if (s->depth < DEEPEST && seed >> 40 & 1 && (!s->depth || move == 2))
			result = play_parts(s, seed);
		else if (letters && seed >> 41 & 1)
			result = pass_letters(s, seed);
		else
			result = run_drills(s, seed);
	}
	if (result < 0)
		check_failure(s, result);
	return result;
}

/* Some teams are shrunk though nothing has failed. */
static void play(struct squad *s)
{
	while (s) {
		int result = make_moves(s, true);
		bool shrinks = result < 0 || (!result && !(s->name % 5));
		struct squad *next = shrinks ? shrink(s) : NULL;

		squad_leave(s, result == GAVE_UP || (shrinks && !next) ? DESERTED : FINISHED);
		s = next;
	}
}
/* NOLINTEND(misc-no-recursion) */

void player_run(int rank, fate_fn *its_fate)
{
	struct shmbell_config config = *CONFIG(rank, diary->ranks, .timeout_ns = PATIENCE);
	struct squad *joined, *next;
	struct shmbell_group *g;

	self = rank;
	fate = its_fate;
	chance = derive(diary->seed, (uint64_t)rank);
	config.flags = one_in(2) ? SHMBELL_ONE_THREAD : 0;
	OK(shmbell_join(address, &config, &g));
	counter_add(&diary->joined);
	EVENTUALLY((shmbell_progress(g), diary->joined >= diary->ranks));

	joined = squad_new(g, derive(diary->seed, TEAM_RANKS), NULL);
	make_moves(joined, false);
	next = shrink(joined);
	if (rank != diary->keeper)
		squad_leave(joined, FINISHED);
	play(next);
	if (rank != diary->keeper)
		return;
	EVENTUALLY((shmbell_progress(g), diary->over));
	EVENTUALLY((shmbell_progress(g), !bytes_in_store(g)));
	squad_leave(joined, FINISHED);
}
