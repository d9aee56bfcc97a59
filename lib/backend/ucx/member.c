// SPDX-License-Identifier: MIT
/* The other ranks' part: asking rank 0 for a place, and following the roster. */
#include "backend/ucx/ucx.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "backend/pids.h"
#include "base/await.h"
#include "base/error.h"
#include "base/job.h"
#include "base/log.h"

#define FIRST_PAUSE_NS MILLISECOND
#define LAST_PAUSE_NS (250 * MILLISECOND)
#define MEMOS_PER_TURN 64

static int line_failed(int error)
{
	return error == -EPROTO	   ? fail(EPROTO, "what listens there is not rank 0 of a group") :
	       error == -ENOMEM	   ? fail(ENOMEM, "out of memory") :
	       error == -ETIMEDOUT ? fail(ETIMEDOUT, "it does not answer") :
				     fail(ECONNRESET, "rank 0 closed the connection");
}

static int say(struct line *line, const struct memo *memo, int64_t deadline)
{
	int ret = line_send(line, memo);

	while (ret == -EAGAIN)
		ret = fd_await(line->fd, POLLOUT, deadline) ? line_flush(line) : -ETIMEDOUT;
	return ret ? line_failed(ret) : 0;
}

static int hear(struct line *line, struct memo **memo, int64_t deadline)
{
	int ret;

	while ((ret = line_read(line, MEMO_MAX, memo)) == -EAGAIN)
		if (!fd_await(line->fd, POLLIN, deadline))
			return line_failed(-ETIMEDOUT);
	return ret ? line_failed(ret) : 0;
}

static int converse(struct line *line, const struct memo *question, struct answer *answer,
		    int64_t deadline)
{
	struct memo *memo;
	int ret = say(line, question, deadline) ?: hear(line, &memo, deadline);

	if (ret)
		return ret;
	if (memo->kind == MEMO_ANSWER && memo->bytes == sizeof(*answer))
		memcpy(answer, memo, sizeof(*answer));
	else
		ret = line_failed(-EPROTO);
	free(memo);
	return ret;
}

static int differs(const char *name, uint64_t theirs, uint64_t ours)
{
	if (theirs == ours)
		return 0;
	return fail(EINVAL, "the group has %s %" PRIu64 ", and this rank asked for %" PRIu64, name,
		    theirs, ours);
}

static int sizes_differ(const struct sizes *theirs, const struct sizes *ours)
{
	int ret;

	if (theirs->ranks != ours->ranks)
		return fail(EINVAL, "the group has %u ranks, and this rank asked for %u",
			    theirs->ranks, ours->ranks);
	ret = differs("memory_bytes", theirs->memory_bytes, ours->memory_bytes);
	ret = ret ?: differs("common_bytes", theirs->common_bytes, ours->common_bytes);
	ret = ret ?: differs("loan_bytes", theirs->loan_bytes, ours->loan_bytes);
	return ret ?: differs("lenders", theirs->lenders, ours->lenders);
}

static int read_verdict(const struct ucx *ucx, const struct answer *answer)
{
	bool visible = answer->pid_space && answer->pid_space == pid_space();

	switch (answer->verdict) {
	case VERDICT_YES:
		return 0;
	case VERDICT_VERSION:
		return fail(EPROTO, "rank 0 has a version of the library with another protocol");
	case VERDICT_KEY:
		return job_refused();
	case VERDICT_EXISTS:
		return fail(EEXIST, "the group exists, and SHMBELL_EXCLUSIVE was given");
	case VERDICT_SIZES:
		return sizes_differ(&answer->sizes, &ucx->sizes) ?: line_failed(-EPROTO);
	case VERDICT_NO_SUCH_RANK:
		return fail(EINVAL, "there is no rank %d among %u ranks", answer->rank,
			    answer->sizes.ranks);
	case VERDICT_HELD:
		return fail(EBUSY, "%s is held",
			    text_rank(answer->rank, visible ? answer->pid : 0).s);
	case VERDICT_FULL:
		return fail(EUSERS, "no rank other than 0 is free");
	default:
		return line_failed(-EPROTO);
	}
}

static int timed_out(const struct shmbell_config *config)
{
	error_prefix("timed out after %s waiting for rank 0: ", text_time(config->timeout_ns).s);
	return -ETIMEDOUT;
}

/* False if the deadline has passed. */
static bool pause_before_retry(int64_t *pause_ns, int64_t deadline)
{
	int64_t until = clock_now() + *pause_ns;

	*pause_ns = (int64_t)min_u64(2 * (uint64_t)*pause_ns, LAST_PAUSE_NS);
	fd_await(-1, 0, until < deadline ? until : deadline);
	return until < deadline;
}

static int ask_once(struct ucx *ucx, const struct place *place, const struct ask *ask,
		    struct answer *answer, int64_t deadline)
{
	int ret = place_connect(place, deadline);

	if (ret < 0)
		return ret;
	ucx->leader.fd = ret;
	ret = converse(&ucx->leader, &ask->memo, answer, deadline);
	if (ret)
		line_close(&ucx->leader);
	return ret;
}

int member_ask(struct ucx *ucx, const struct place *place, const struct shmbell_config *config,
	       int64_t deadline)
{
	bool attach = config->flags & SHMBELL_ATTACH;
	struct ask ask = {
		.memo = { MEMO_ASK, sizeof(ask) },
		.version = MEMO_VERSION,
		.flags = (attach ? ASK_ATTACH : 0) |
			 (config->flags & SHMBELL_EXCLUSIVE ? ASK_EXCLUSIVE : 0),
		.rank = config->rank,
		.sizes = ucx->sizes,
		.job = ucx->job,
	};
	int64_t pause_ns = FIRST_PAUSE_NS;
	struct answer answer = { 0 };
	int ret;

	while ((ret = ask_once(ucx, place, &ask, &answer, deadline))) {
		if (ret == -ECONNREFUSED && attach)
			return fail(ENOENT, "there is no such group: rank 0 does not listen there");
		if (ret != -ECONNREFUSED && ret != -ECONNRESET && ret != -EAGAIN &&
		    ret != -ETIMEDOUT)
			return ret;
		if (!pause_before_retry(&pause_ns, deadline))
			return timed_out(config);
	}
	ret = read_verdict(ucx, &answer);
	if (ret)
		return ret;
	if (answer.sizes.ranks - 1 >= MAX_RANKS ||
	    (!attach && sizes_differ(&answer.sizes, &ucx->sizes)))
		return line_failed(-EPROTO);
	ucx->sizes = answer.sizes;
	return 0;
}

static struct record *check_news(const struct ucx *ucx, struct memo *memo)
{
	struct record *record = record_check(memo, false);

	if (!record || record->rank >= ucx->sizes.ranks || !word_state(record->holder.word))
		return NULL;
	return record_check(memo, word_held(record->holder.word));
}

/* Whether @memo says that rank 0 leaves, which it does once. */
static bool take_leaving(struct ucx *ucx, const struct memo *memo)
{
	const struct leaving *leaving = leaving_check(memo);

	if (!leaving || ucx->leader_fate)
		return false;
	ucx->leader_fate = rankset_has(&leaving->receivers, ucx->group.rank) ? SHMBELL_HOLDER_DIED :
									       SHMBELL_HOLDER_LEFT;
	return true;
}

static int read_roster(struct ucx *ucx, struct record **roster, int64_t deadline)
{
	for (;;) {
		struct record *record;
		struct memo *memo;
		int ret = hear(&ucx->leader, &memo, deadline);
		bool ready, leaving;

		if (ret)
			return ret;
		record = check_news(ucx, memo);
		if (record) {
			free(roster[record->rank]);
			roster[record->rank] = record;
			if (clock_now() < deadline)
				continue;
			return line_failed(-ETIMEDOUT);
		}
		ready = memo->kind == MEMO_READY;
		leaving = take_leaving(ucx, memo);
		free(memo);
		if (!leaving)
			return ready ? 0 : line_failed(-EPROTO);
	}
}

static bool holds(struct record **roster, int rank)
{
	return roster[rank] && word_held(roster[rank]->holder.word);
}

static int enter(struct ucx *ucx, const struct shmbell_config *config, int64_t deadline,
		 struct record **roster)
{
	int64_t pause_ns = FIRST_PAUSE_NS;
	struct answer answer = { 0 };
	int ret;

	while (!(ret = converse(&ucx->leader, &ucx->record->memo, &answer, deadline)) &&
	       answer.verdict == VERDICT_LATER)
		if (!pause_before_retry(&pause_ns, deadline))
			return fail(EBUSY, "the rank's holder has yet to finish leaving");
	ret = ret ?: read_verdict(ucx, &answer);
	if (ret)
		return ret;
	if (answer.rank <= 0 || answer.rank >= ucx->group.ranks ||
	    (config->rank != SHMBELL_ANY_RANK && config->rank != answer.rank))
		return line_failed(-EPROTO);
	ucx->group.rank = answer.rank;
	ret = read_roster(ucx, roster, deadline);
	if (!ret && (!holds(roster, 0) || !holds(roster, answer.rank) ||
		     roster[answer.rank]->nonce != ucx->nonce))
		return line_failed(-EPROTO);
	return ret;
}

int member_enter(struct ucx *ucx, const struct shmbell_config *config, int64_t deadline,
		 struct record **roster)
{
	int ret = enter(ucx, config, deadline, roster);

	if (!ret && watch_set(ucx, EPOLL_CTL_ADD, ucx->leader.fd, EPOLLIN, SOURCE_LEADER, 0))
		ret = fail_errno("watch a socket");
	/* Rank 0 may have admitted us, or may yet. */
	if (ret)
		member_announce_leave(ucx, NULL);
	return ret == -ETIMEDOUT ? timed_out(config) : ret;
}

static int take_news(struct ucx *ucx, struct memo *memo)
{
	const struct record *record = check_news(ucx, memo);
	int unable = unreached_check(memo, &ucx->sizes);

	if (take_leaving(ucx, memo))
		return 0;
	if (unable >= 0)
		connect_unprompted(ucx, &ucx->links[unable]);
	else if (!record)
		return -EPROTO;
	else if (record->rank && (int)record->rank != ucx->group.rank)
		link_notice(ucx, record);
	return 0;
}

void member_serve(struct ucx *ucx)
{
	int ret = ucx->leader.fd < 0 ? -EAGAIN : 0;

	for (int i = 0; !ret && i < MEMOS_PER_TURN; i++) {
		struct memo *memo = NULL;

		ret = line_read(&ucx->leader, MEMO_MAX, &memo) ?: take_news(ucx, memo);
		free(memo);
	}
	if (!ret || ret == -EAGAIN)
		return;
	if (ret != -ECONNRESET)
		log_at(SHMBELL_LOG_ERROR, "%s: cannot follow the roster: %s", ucx->group.address,
		       text_errno(-ret).s);
	watch_set(ucx, EPOLL_CTL_DEL, ucx->leader.fd, 0, SOURCE_LEADER, 0);
	line_close(&ucx->leader);
	link_lose_leader(ucx);
}

static void tell_leader(struct ucx *ucx, const struct memo *memo)
{
	if (ucx->leader.fd >= 0 && !line_flush(&ucx->leader))
		line_send(&ucx->leader, memo);
}

void member_tell_unreached(struct ucx *ucx, int rank)
{
	const struct unreached memo = { { MEMO_UNREACHED, sizeof(memo) }, (uint32_t)rank };

	tell_leader(ucx, &memo.memo);
}

void member_announce_leave(struct ucx *ucx, const struct leaving *leaving)
{
	static const struct leaving silent = { .memo = { MEMO_LEAVING, sizeof(silent) } };

	tell_leader(ucx, &(leaving ?: &silent)->memo);
}
