// SPDX-License-Identifier: MIT
/* Regions and ranks as people read them. */
#include <string.h>

#include "inspect.h"

struct shown_address shown_address(const char *address)
{
	struct shown_address shown;

	cli_escape(shown.text, address);
	return shown;
}

struct rank_label rank_label(int rank, int pid)
{
	struct rank_label label;

	if (pid)
		snprintf(label.text, sizeof(label.text), "rank %d (pid %d)", rank, pid);
	else
		snprintf(label.text, sizeof(label.text), "rank %d", rank);
	return label;
}

bool rank_is_armed(const struct shmbell_rank_info *rank)
{
	return !strcmp(rank->call, "armed");
}

const char *rank_word(const struct shmbell_rank_info *rank)
{
	switch (rank->state) {
	case SHMBELL_PEER_NEVER_HELD:
		return "unused";
	case SHMBELL_PEER_LEFT:
		return "left";
	case SHMBELL_PEER_DIED:
		return "died";
	default:
		break;
	}
	if (rank->flags & SHMBELL_RANK_STOPPED)
		return "stopped";
	if (rank->call[0])
		return rank_is_armed(rank) ? "armed" : "waiting";
	return rank->flags & SHMBELL_RANK_ACTIVITY ? "busy" : "held";
}

struct cli_text short_count(double count)
{
	static const char *const units[] = { "", "k", "M", "G", "T", "P", "E" };
	struct cli_text out;
	size_t unit = 0;

	for (; count >= 999.5 && unit + 1 < ARRAY_SIZE(units); unit++)
		count /= 1000;
	snprintf(out.text, sizeof(out.text), count < 1 && count > 0 ? "%.2f%s" : "%.3g%s", count,
		 units[unit]);
	return out;
}

struct cli_text pid_text(int pid)
{
	struct cli_text out = { "-" };

	if (pid)
		snprintf(out.text, sizeof(out.text), "%d", pid);
	return out;
}

static int ranks_held(const struct shmbell_region_info *region)
{
	int held = 0;

	for (int rank = 0; rank < region->ranks; rank++)
		held += region->rank[rank].state == SHMBELL_PEER_HELD;
	return held;
}

void print_summary(FILE *out, const struct shmbell_region_info *region)
{
	fprintf(out, "%s: ", shown_address(region->address).text);
	if (region->flags & SHMBELL_REGION_PARTIAL)
		fprintf(out, "%d held; its memory cannot be read\n", ranks_held(region));
	else
		fprintf(out, "%d of %d ranks held, %s\n", ranks_held(region), region->ranks,
			cli_format_size(region->bytes).text);
}
