// SPDX-License-Identifier: MIT
#include "backend/ucx/memo.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/fork.h"

_Static_assert(sizeof(struct ask) == 64 && sizeof(struct answer) == 64 &&
		       sizeof(struct record) == 64,
	       "memos have no padding");

void line_close(struct line *line)
{
	private_close(&line->fd);
	free(line->in);
	free(line->out);
	*line = (struct line){ .fd = -1 };
}

/* Read until there are @bytes at @whole. */
static int fill(struct line *line, void *whole, uint32_t bytes)
{
	while (line->got < bytes) {
		ssize_t got = recv(line->fd, (char *)whole + line->got, bytes - line->got, 0);

		if (got <= 0)
			return got && errno == EAGAIN ? -EAGAIN : -ECONNRESET;
		line->got += (uint32_t)got;
	}
	return 0;
}

int line_read(struct line *line, uint32_t most, struct memo **memo)
{
	int ret = fill(line, &line->head, sizeof(line->head));

	if (ret)
		return ret;
	if (!line->in) {
		if (line->head.bytes < sizeof(line->head) || line->head.bytes > most ||
		    line->head.kind - MEMO_ASK > MEMO_LEAVING - MEMO_ASK)
			return -EPROTO;
		line->in = malloc(line->head.bytes);
		if (!line->in)
			return -ENOMEM;
		*line->in = line->head;
	}
	ret = fill(line, line->in, line->head.bytes);
	if (ret)
		return ret;
	*memo = line->in;
	line->in = NULL;
	line->got = 0;
	return 0;
}

static int drain(struct line *line, const struct memo *memo)
{
	while (line->put < memo->bytes) {
		ssize_t put = send(line->fd, (const char *)memo + line->put,
				   memo->bytes - line->put, MSG_NOSIGNAL);

		if (put < 0)
			return errno == EAGAIN ? -EAGAIN : -ECONNRESET;
		line->put += (uint32_t)put;
	}
	return 0;
}

int line_flush(struct line *line)
{
	int ret = line->out ? drain(line, line->out) : 0;

	if (ret != -EAGAIN) {
		free(line->out);
		line->out = NULL;
	}
	return ret;
}

int line_send(struct line *line, const struct memo *memo)
{
	int ret;

	line->put = 0;
	ret = drain(line, memo);
	if (ret != -EAGAIN)
		return ret;
	line->out = malloc(memo->bytes);
	if (!line->out)
		return -ENOMEM;
	memcpy(line->out, memo, memo->bytes);
	return -EAGAIN;
}

struct record *record_check(struct memo *memo, bool held)
{
	struct record *record = (struct record *)memo;

	if (memo->kind != MEMO_RECORD || memo->bytes < sizeof(*record) ||
	    record->address_bytes != memo->bytes - sizeof(*record))
		return NULL;
	if (held && !record->address_bytes)
		return NULL;
	return record;
}

struct record *record_copy(const struct record *record)
{
	struct record *copy = malloc(record->memo.bytes);

	return copy ? memcpy(copy, record, record->memo.bytes) : NULL;
}

int unreached_check(const struct memo *memo, const struct sizes *sizes)
{
	const struct unreached *unreached = (const struct unreached *)memo;

	if (memo->kind != MEMO_UNREACHED || memo->bytes != sizeof(*unreached) ||
	    unreached->rank >= sizes->ranks)
		return -1;
	return (int)unreached->rank;
}

const struct leaving *leaving_check(const struct memo *memo)
{
	if (memo->kind != MEMO_LEAVING || memo->bytes != sizeof(struct leaving))
		return NULL;
	return (const struct leaving *)memo;
}

struct holder holder_next(const struct holder *old)
{
	uint32_t generation = word_generation(old->word), bit = 1U << (generation % 32);

	return (struct holder){
		.word = holder_word(generation_add(generation, 1), SHMBELL_HOLDER_HELD),
		.died = holder_last_death(old),
		.history = word_state(old->word) == SHMBELL_HOLDER_DIED ? old->history | bit :
									  old->history & ~bit,
	};
}
