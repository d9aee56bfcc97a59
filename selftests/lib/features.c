// SPDX-License-Identifier: MIT
/* The features call agrees with the manual's table, and with what the calls do. */
#include <sys/eventfd.h>

#include <shmbell/access.h>
#include <shmbell/descriptor.h>
#include <shmbell/dmabuf.h>
#include <shmbell/eventfd.h>
#include <shmbell/loan.h>
#include <shmbell/request.h>
#include <shmbell/team.h>

#include "suite.h"
#include "support/feature_names.h"

/* Built in, since a guest has no sources. */
extern const char manual[];
__asm__(".pushsection .rodata\n"
	"manual: .incbin \"docs/reference/backends.md\"\n"
	".byte 0\n"
	".popsection");

/* Cell @column of the table's line at @row, as from text(); "" if there is none. */
static const char *cell(const char *row, int column)
{
	for (int i = 0; i <= column; i++) {
		row += strcspn(row, "|\n");
		if (*row++ != '|')
			return "";
	}
	row += strspn(row, " `");
	return text("%.*s", (int)strcspn(row, " `|\n"), row);
}

static const char *next_row(const char *row)
{
	row = strchrnul(row, '\n');
	return row + !!*row;
}

static uint64_t feature_named(const char *name)
{
	for (int bit = 0; feature_name(bit); bit++)
		if (!strcmp(name, feature_name(bit)))
			return 1ULL << bit;
	FAIL("the table has a row for '%s', which is no feature", name);
}

/* Without this, a backend could skip the whole suite by disowning everything. */
CASE(the_manual_gives_each_feature_as_the_call_does, 0)
{
	const char *row = strstr(manual, "| Feature |");
	uint64_t features, rows = 0;
	int column = 1;

	OK(shmbell_features(JOIN(0, 1), &features));
	CHECK_EQ(features, backend_features);
	CHECK(row);
	for (; !scheme_is(cell(row, column)); column++)
		if (!*cell(row, column))
			FAIL("the table has no column for %s", scheme);
	for (row = next_row(next_row(row)); *row == '|'; row = next_row(row)) {
		uint64_t feature = feature_named(cell(row, 0));

		if (strcmp(cell(row, column), features & feature ? "yes" : "no") != 0)
			FAIL("the table wrongly says '%s' for %s on %s", cell(row, column),
			     cell(row, 0), scheme);
		CHECK(!(rows & feature));
		rows |= feature;
	}
	for (int bit = 0; bit < 64; bit++)
		if ((feature_name(bit) || features >> bit & 1) && !(rows >> bit & 1))
			FAIL("the table has no row for bit %d", bit);
}

#define NEEDS(feature, call) needs(HERE, feature, #call, call)

static void needs(const char *where, uint64_t feature, const char *call, int result)
{
	if (has(feature)) {
		if (result == -EOPNOTSUPP)
			fail_at(where, "%s is refused. %s", call, shmbell_last_error());
		return;
	}
	check_result(where, call, -EOPNOTSUPP, result);
	check_error_text(where, "%s", address);
}

CASE(exactly_the_calls_that_it_disowns_are_refused, 0)
{
	struct shmbell_group *g = JOIN(0, 1), *team = NULL;
	int fd = SYS(eventfd(0, 0));
	struct shmbell_message *message;
	struct shmbell_request *request;
	unsigned int count = 0;
	static char byte;
	const void *frame;
	void *loan;

	NEEDS(BELLS, shmbell_ring(g, 0, 1));
	NEEDS(BELLS, shmbell_wait(g, 1, NULL, 0));
	NEEDS(MESSAGES, shmbell_send(g, 0, 1, NULL, 0, 0));
	NEEDS(MESSAGES, shmbell_recv(g, 0, 1, NULL, 0, NULL, 0));
	NEEDS(MESSAGES, shmbell_probe(g, 0, 0, 0, NULL, 0));
	NEEDS(MESSAGES, shmbell_claim(g, 0, 0, 0, &message, NULL, 0));
	NEEDS(DESCRIPTORS, shmbell_send_fds(g, 0, 1, NULL, 0, &fd, 1, 0));
	NEEDS(DESCRIPTORS, shmbell_recv_fds(g, 0, 1, NULL, 0, NULL, &count, NULL, 0));
	NEEDS(DESCRIPTORS, shmbell_recv_claimed_fds(g, NULL, NULL, 0, NULL, &count, NULL, 0));
	NEEDS(MESSAGES, shmbell_isend(g, 0, 1, NULL, 0, &request));
	NEEDS(MESSAGES, shmbell_irecv(g, 0, 0, 0, NULL, 0, &request));
	NEEDS(COLLECTIVES, shmbell_barrier(g, PATIENCE));
	NEEDS(TEAMS, shmbell_split(g, SHMBELL_NO_TEAM, 0, &team, PATIENCE));
	NEEDS(TEAMS, shmbell_split_machine(g, &team, PATIENCE));
	shmbell_leave(team);
	NEEDS(TEAMS, shmbell_shrink(g, &team, PATIENCE));
	shmbell_leave(team);
	NEEDS(POLL, shmbell_fd(g));
	NEEDS(POLL, shmbell_arm(g));
	NEEDS(EVENTFD, shmbell_eventfd_out(g, fd, 2));
	NEEDS(EVENTFD, shmbell_eventfd_in(g, fd, 0, 4));
	NEEDS(LOANS, shmbell_borrow(g, 1, &loan, 0));
	NEEDS(LOANS, shmbell_subscribe(g, 1, 0));
	NEEDS(LOANS, shmbell_take(g, 0, &frame, NULL, NULL, 0));
	NEEDS(PUT_GET, shmbell_put(g, 0, 0, &byte, 0, PATIENCE));
	NEEDS(PUT_GET, shmbell_get(g, 0, 0, &byte, 0, PATIENCE));
	NEEDS(SHMBELL_FEATURE_REGISTER, shmbell_register(g, &byte, 1));
	NEEDS(SHMBELL_FEATURE_REGISTER, shmbell_unregister(g, &byte));
	NEEDS(SHMBELL_FEATURE_DMABUF, shmbell_export(g, &byte, 1, 0));
}
