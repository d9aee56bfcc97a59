// SPDX-License-Identifier: MIT
/* The other ranks' part of the roster: asking rank 0 for a rank, and following its records. */
#include "bootstrap/protocol.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/await.h"
#include "base/clock.h"
#include "base/job.h"
#include "bootstrap/pids.h"

#define FIRST_PAUSE_NS MILLISECOND
#define LAST_PAUSE_NS (250 * MILLISECOND)
#define FETCHES_PER_TURN 16

static int connection_failed(int error)
{
	if (error == -EPROTO)
		return fail(EPROTO, "what listens there is not rank 0 of a group");
	if (error == -ENOMEM)
		return fail(ENOMEM, "out of memory");
	if (error == -ETIMEDOUT)
		return fail(ETIMEDOUT, "it does not answer");
	return fail(ECONNRESET, "rank 0 closed the connection");
}

static int say(struct connection *connection, const struct control *control, int64_t deadline)
{
	int ret = connection_send(connection, control);

	while (ret == -EAGAIN)
		ret = fd_await(connection->fd, POLLOUT, deadline) ? connection_flush(connection) :
								    -ETIMEDOUT;
	return ret ? connection_failed(ret) : 0;
}

static int hear(struct connection *connection, struct control **control, int64_t deadline)
{
	int ret;

	while ((ret = connection_read(connection, CONTROL_MAX, control)) == -EAGAIN) {
		ret = connection_fetch(connection);
		if (ret == -EAGAIN)
			ret = fd_await(connection->fd, POLLIN, deadline) ? 0 : -ETIMEDOUT;
		if (ret)
			break;
	}
	return ret ? connection_failed(ret) : 0;
}

static int converse(struct connection *connection, const struct control *question,
		    struct answer *answer, int64_t deadline)
{
	struct control *control;
	int ret = say(connection, question, deadline) ?: hear(connection, &control, deadline);

	if (ret)
		return ret;
	if (control->kind == CONTROL_ANSWER && control->bytes == sizeof(*answer))
		memcpy(answer, control, sizeof(*answer));
	else
		ret = connection_failed(-EPROTO);
	free(control);
	return ret;
}

static int differs(const char *name, uint64_t theirs, uint64_t ours)
{
	if (theirs == ours)
		return 0;
	return fail(EINVAL, "the group has %s %" PRIu64 ", and this rank asked for %" PRIu64, name,
		    theirs, ours);
}

static int sizes_differ(const struct roster_sizes *theirs, const struct roster_sizes *ours)
{
	int ret;

	if (theirs->ranks != ours->ranks)
		return fail(EINVAL, "the group has %u ranks, and this rank asked for %u",
			    theirs->ranks, ours->ranks);
	ret = differs("memory_bytes", theirs->memory_bytes, ours->memory_bytes);
	return ret ?: differs("common_bytes", theirs->common_bytes, ours->common_bytes);
}

static int read_verdict(struct roster *roster, const struct answer *answer)
{
	bool visible = answer->pid_space && answer->pid_space == pid_space();

	roster->may_pass = answer->verdict == VERDICT_HELD || answer->verdict == VERDICT_FULL;
	switch (answer->verdict) {
	case VERDICT_YES:
		return 0;
	case VERDICT_VERSION:
		return fail(EPROTO, "rank 0 has a version of the library with another protocol");
	case VERDICT_SCHEME:
		return fail(EPROTO, "what listens there is rank 0 of a group of another scheme");
	case VERDICT_KEY:
		return job_refused();
	case VERDICT_EXISTS:
		return fail(EEXIST, "the group exists, and SHMBELL_EXCLUSIVE was given");
	case VERDICT_SIZES:
		return sizes_differ(&answer->sizes, &roster->sizes) ?: connection_failed(-EPROTO);
	case VERDICT_NO_SUCH_RANK:
		return fail(EINVAL, "there is no rank %d among %u ranks", answer->rank,
			    answer->sizes.ranks);
	case VERDICT_HELD:
		return fail(EBUSY, "%s is held",
			    text_rank(answer->rank, visible ? answer->pid : 0).s);
	case VERDICT_FULL:
		return fail(EUSERS, "no rank other than 0 is free");
	default:
		return connection_failed(-EPROTO);
	}
}

static int timed_out(const struct roster_member *member)
{
	error_prefix("timed out after %s waiting for rank 0: ",
		     text_time(member->config->timeout_ns).s);
	return -ETIMEDOUT;
}

/* False if the deadline has passed. */
static bool back_off(int64_t *pause_ns, int64_t deadline)
{
	int64_t until = clock_now() + *pause_ns;

	*pause_ns = (int64_t)min_u64(2 * (uint64_t)*pause_ns, LAST_PAUSE_NS);
	fd_await(-1, 0, until < deadline ? until : deadline);
	return until < deadline;
}

static int ask_once(struct roster_member *member, const struct socket_address *where,
		    const struct ask *ask, struct answer *answer, int64_t deadline)
{
	struct connection *connection = &member->connection;
	int ret = socket_connect(where, deadline);

	if (ret < 0)
		return ret;
	*connection = (struct connection){ .fd = ret, .intake = &member->intake };
	member->intake.at = member->intake.end = 0;
	ret = converse(connection, &ask->control, answer, deadline);
	if (ret)
		connection_close(connection);
	return ret;
}

static bool worth_retrying(const struct roster *roster, int error)
{
	return error == -ECONNREFUSED || error == -ECONNRESET || error == -EAGAIN ||
	       error == -ETIMEDOUT || (error == -EPROTO && roster->patient);
}

int member_open(struct roster *roster, const struct socket_address *where,
		const struct shmbell_config *config, int64_t deadline)
{
	bool attach = config->flags & SHMBELL_ATTACH;
	const struct ask ask = {
		.control = { CONTROL_ASK, sizeof(ask) },
		.version = PROTOCOL_VERSION,
		.flags = (attach ? ASK_ATTACH : 0) |
			 (config->flags & SHMBELL_EXCLUSIVE ? ASK_EXCLUSIVE : 0),
		.rank = config->rank,
		.scheme = roster->scheme,
		.sizes = roster->sizes,
		.job = roster->job,
	};
	struct roster_member *member = malloc(sizeof(*member));
	int64_t pause_ns = FIRST_PAUSE_NS;
	struct answer answer = { 0 };
	int ret;

	if (!member)
		return fail(ENOMEM, "out of memory");
	member->connection = (struct connection){ .fd = -1 };
	member->config = config;
	member->fate = 0;
	roster->member = member;
	while ((ret = ask_once(member, where, &ask, &answer, deadline))) {
		if (ret == -ECONNREFUSED && attach) {
			roster->may_pass = true;
			return fail(ENOENT, "there is no such group: rank 0 does not listen there");
		}
		if (!worth_retrying(roster, ret))
			return ret;
		if (roster->patient && ret != -ECONNREFUSED && ret != -EAGAIN)
			error_set("it is stopped, or a complete group or another program "
				  "has the port");
		if (!back_off(&pause_ns, deadline))
			return timed_out(member);
	}
	ret = read_verdict(roster, &answer);
	if (ret)
		return ret;
	if (answer.sizes.ranks - 1 >= MAX_GROUP_RANKS ||
	    (!attach && sizes_differ(&answer.sizes, &roster->sizes)))
		return connection_failed(-EPROTO);
	roster->sizes = answer.sizes;
	return 0;
}

/* @control as a rank's record, or NULL. */
static struct record *check_record(const struct roster *roster, struct control *control)
{
	struct record *record = record_check(control);

	if (!record || record->rank >= roster->sizes.ranks || !word_state(record->holder.word))
		return NULL;
	if (word_held(record->holder.word) && record_data_bytes(record) < roster->least_data)
		return NULL;
	return record;
}

/* Whether @control says that rank 0 leaves, which it does once. */
static bool take_leaving(struct roster *roster, const struct control *control)
{
	const struct leaving *leaving = leaving_check(control);

	if (!leaving || roster->member->fate)
		return false;
	roster->member->fate = rankset_has(&leaving->receivers, roster->rank) ?
				       SHMBELL_HOLDER_DIED :
				       SHMBELL_HOLDER_LEFT;
	return true;
}

static int read_records(struct roster *roster, int64_t deadline)
{
	for (;;) {
		struct control *control;
		struct record *record;
		int ret = hear(&roster->member->connection, &control, deadline);
		bool ready, leaving;

		if (ret)
			return ret;
		record = check_record(roster, control);
		if (record) {
			roster_keep(roster, record);
			if (clock_now() < deadline)
				continue;
			return connection_failed(-ETIMEDOUT);
		}
		ready = control->kind == CONTROL_READY;
		leaving = take_leaving(roster, control);
		free(control);
		if (!leaving)
			return ready ? 0 : connection_failed(-EPROTO);
	}
}

static bool is_held(const struct record *record)
{
	return record && word_held(record->holder.word);
}

static bool is_echo(const struct roster *roster, const struct record *own)
{
	const struct record *record = roster->records[roster->rank];

	return record && record->holder.word == roster->holder.word &&
	       record->control.bytes == own->control.bytes &&
	       !memcmp(record->data, own->data, record_data_bytes(own));
}

static int claim_rank(struct roster *roster, const struct record *claim, int64_t deadline)
{
	struct roster_member *member = roster->member;
	int64_t pause_ns = FIRST_PAUSE_NS;
	int wanted = member->config->rank;
	struct answer answer = { 0 };
	int ret;

	while (!(ret = converse(&member->connection, &claim->control, &answer, deadline)) &&
	       answer.verdict == VERDICT_LATER)
		if (!back_off(&pause_ns, deadline))
			return fail(EBUSY, "the rank's holder has yet to finish leaving");
	ret = ret ?: read_verdict(roster, &answer);
	if (ret)
		return ret;
	if (answer.rank <= 0 || answer.rank >= (int)roster->sizes.ranks ||
	    (wanted != SHMBELL_ANY_RANK && wanted != answer.rank) || !word_held(answer.holder.word))
		return connection_failed(-EPROTO);
	roster->rank = answer.rank;
	roster->holder = answer.holder;
	roster->nonce = answer.nonce;
	return 0;
}

/* Rank 0 may have given us the rank, or may yet, so a step that has failed says that we leave. */
static int finish_step(struct roster *roster, int ret)
{
	if (ret)
		roster_leave(roster, NULL);
	return ret == -ETIMEDOUT ? timed_out(roster->member) : ret;
}

int member_claim(struct roster *roster, const struct record *claim, int64_t deadline)
{
	return finish_step(roster, claim_rank(roster, claim, deadline));
}

int member_enter(struct roster *roster, const struct record *own, int64_t deadline)
{
	struct connection *connection = &roster->member->connection;
	int ret = say(connection, &own->control, deadline) ?: read_records(roster, deadline);

	if (!ret && (!is_held(roster->records[0]) || !is_echo(roster, own)))
		ret = connection_failed(-EPROTO);
	if (!ret && roster_watch(roster, EPOLL_CTL_ADD, connection->fd, EPOLLIN, NULL))
		ret = fail_errno("watch a socket");
	/* News may have been read with the last answer. */
	if (!ret)
		connection_watch(roster, connection);
	return finish_step(roster, ret);
}

/* Takes *@control over if it is a record that is kept. */
static int take_news(struct roster *roster, struct control **control)
{
	struct record *record = check_record(roster, *control);

	if (!record)
		return take_leaving(roster, *control) || roster_take_message(roster, 0, *control) ?
			       0 :
			       -EPROTO;
	if (record->rank && (int)record->rank != roster->rank) {
		*control = NULL;
		roster_keep(roster, record);
		roster->ops->changed(roster, record);
	}
	return 0;
}

static int empty_intake(struct roster *roster)
{
	int ret;

	do {
		struct control *control = NULL;

		ret = connection_read(&roster->member->connection, CONTROL_MAX, &control) ?:
			      take_news(roster, &control);
		free(control);
	} while (!ret);
	return ret == -EAGAIN ? 0 : ret;
}

void member_serve(struct roster *roster)
{
	struct connection *connection = &roster->member->connection;
	int ret = empty_intake(roster);

	for (int i = 0; !ret && i < FETCHES_PER_TURN; i++)
		ret = connection_fetch(connection) ?: empty_intake(roster);
	if (!ret || ret == -EAGAIN) {
		connection_flush(connection);
		connection_watch(roster, connection);
		return;
	}
	roster_watch(roster, EPOLL_CTL_DEL, connection->fd, 0, NULL);
	connection_close(connection);
	roster->ops->lost(roster, roster->member->fate ?: SHMBELL_HOLDER_DIED, ret);
}
