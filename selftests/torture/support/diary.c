// SPDX-License-Identifier: MIT
#include "diary.h"

struct diary *diary;
struct team_totals *team_totals;

/* A line is one word, so that no kill tears it. */
static uint64_t heading(uint64_t name, enum deed deed)
{
	return name << 2 | deed;
}

void diary_write(int rank, uint64_t name, enum deed deed, uint32_t members)
{
	diary->of[rank].line[diary->of[rank].written++ % DIARY_LINES] =
		heading(name, deed) << TEAM_RANKS | members;
}

int diary_read(int rank, uint64_t name, enum deed deed)
{
	for (int i = 0; i < DIARY_LINES; i++) {
		uint64_t rest = diary->of[rank].line[i] ^ heading(name, deed) << TEAM_RANKS;

		if (rest < 1U << TEAM_RANKS)
			return (int)rest;
	}
	return -1;
}
