// SPDX-License-Identifier: MIT
/* The start, the votes and the faults of smem:, and its address. */
#include "standin.h"

#include <string.h>

#define TIMEOUT (20 * MILLISECOND)

struct input *script;
struct smem *self;

struct smem_call take_call(void)
{
	uint32_t which = take_below(script, 4);

	return (struct smem_call){ .kind = which == 1, .detail = which == 2, .bytes = which == 3 };
}

/* As the worker does. */
static void vote(void)
{
	self->voting = true;
	self->voted_at = serial_now;
	self->awaited = -1;
	smem_submit(self, &(struct smem_message){ SMEM_VOTE, self->rank, take_call() });
}

static void take_part_in_group(void)
{
	const struct smem_message failure = { .type = SMEM_FAILED, .rank = self->rank };
	struct smem_message fault = { 0 };

	EXPECT(self->started && !smem_link(self));
	while (script->left) {
		uint32_t deed = take_below(script, 8);

		if (deed < 2 && !self->voting)
			vote();
		else if (deed == 2)
			serial_now += take_bool(script) ? SECOND : 5 * MILLISECOND;
		else if (deed == 3 && take_bool(script))
			smem_submit(self, &failure);
		else
			run_service();
		/* The first fault stays. */
		EXPECT(!fault.type || !memcmp(&fault, &self->fault, sizeof(fault)));
		fault = self->fault;
		expect_printable(smem_awaited(self).s);
	}
	EXPECT(!self->unlinked || self->fault.type);
	EXPECT(!self->fault.type ==
	       !expect_result(smem_fault(self), EBADF, ECONNRESET, EIO, ENOMEM, EPIPE, EPROTO));
}

static void fuzz_rank(void)
{
	const struct shmbell_config config = { .rank = take_bool(script) };
	struct join_request request = { .config = &config, .deadline = serial_now + TIMEOUT };
	int ret;

	self = zeroed(sizeof(*self));
	self->rank = config.rank;
	self->ranks = (int)take_below(script, 3) + 2;
	self->tell_at = NEVER;
	pthread_mutex_init(&self->lock, NULL);
	ret = expect_result(smem_meet(self, NULL, &request), EBADF, EMFILE, ENOMEM, EPROTO,
			    ETIMEDOUT);
	EXPECT(serial_now <= request.deadline + MILLISECOND);
	if (!ret)
		take_part_in_group();
	smem_unlink(self);
	free(self);
}

/* What we pass on to the vendor library must mean the same address. */
static void fuzz_address(void)
{
	char *name = take_string(script), url[SMEM_URL_BYTES], same[SMEM_URL_BYTES];
	struct socket_address where, again;

	if (!expect_result(smem_address_parse(name, &where, url), EINVAL)) {
		EXPECT(!smem_address_parse(url + strlen("tcp://"), &again, same));
		EXPECT(!strcmp(where.host, again.host) && !strcmp(where.port, again.port));
	}
	free(name);
}

void fuzz(struct input *input)
{
	static void (*const parsers[])(void) = { fuzz_rank, fuzz_rank, fuzz_address };

	script = input;
	serial_reset();
	take_among(input, parsers)();
}
